"""`explain`: what a pattern does with one shape, why, and the IR of every stage."""

from typing import Any

from ..interop import is_on_gpu
from ..ir.kernels import KernelProgram
from ..ir.patterns import PatternProgram
from ..locks import late
from ..runtime import registry
from .lowering import Lowered
from .ops import Op
from .solved import Solved

#: The stages that a person reads. The two after them run to hundreds of lines.
READABLE_STAGES = ("pattern", "tensor", "kernel")

#: The colours of the summary, in the form of `ir.highlighting.STYLES`.
SUMMARY_STYLES = (("^view(?=:)", "bold green"), ("^kernel(?=:)", "bold yellow"))


def explain(x_or_spec: Any, pattern: str, op: str = "rearrange", **sizes: Any) -> "Explanation":
    """Say whether a pattern is a view or a kernel for this input, and why. Nothing runs.

        >>> print(einc.explain(einc.Spec((4, 6), "float32"), "a b -> b a"))  # doctest: +ELLIPSIS
        rearrange  a b -> b a
        input      f32[4, 6]
        ...
        verdict    view: ...

    Args:
        x_or_spec: An array, or an `einc.Spec`.
        op: "rearrange", "repeat" or the name of a reduction.
        **sizes: The lengths of axes. `target="cuda"`, or any other text, names a target and not an axis.
    """
    target = "cuda" if is_on_gpu(x_or_spec) else "cpu"
    target = sizes.pop("target") if isinstance(sizes.get("target"), str) else target
    return Explanation(*Op(pattern, op, sizes)._solve(x_or_spec, target), target)


def size_text(nbytes: int) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if nbytes >= scale:
            return f"{nbytes / scale:.1f} {unit}"
    return f"{nbytes} B"


class Explanation:
    """What `einc.explain` returns. Print it, or let a notebook draw it."""

    def __init__(self, solved: Solved, program: PatternProgram, target: str) -> None:
        self._solved, self._source, self._target = solved, program.inputs[0], target
        self._lowered = Lowered(program, target)
        self._readable = [stage for stage in READABLE_STAGES if stage in self._lowered.stages]

    def _reason(self, program: KernelProgram) -> str:
        solved, source = self._solved, self._source
        if program.is_view:
            return "strides express the result, so no data moves"
        if not program.kernels:
            return "there are no elements to read, so no kernel runs"
        if solved.reduces:
            return f"{solved.operation} computes new values"
        if source.listed:
            return "the arrays of a list lie apart"
        return solved.obstacle(source.strides, source.type.dtype.itemsize)[1]

    def _facts(self) -> dict[str, Any]:
        """The summary as plain data, for `einc explain --json`."""
        program, source, result = self._lowered._program, self._source, self._lowered._routine.program.result.type
        facts = {
            "operation": self._solved.operation,
            "pattern": self._solved.text,
            "target": self._target,
            "input": {"dtype": source.type.dtype.name, "shape": source.type.shape},
            "result": {"dtype": result.dtype.name, "shape": result.shape},
            "sizes": {name: size for name, size in zip(self._solved.recipe.names, self._solved.sizes) if name},
        }
        if not program:
            return facts | {"is_view": False, "reason": f"{self._target} is handed the tensor level", "kernels": []}
        describe, itemsize = registry.target(self._target).describe, result.dtype.itemsize
        return facts | {
            "is_view": program.is_view,
            "strides": [
                stride // itemsize if stride % itemsize == 0 else stride / itemsize for stride in program.result.strides
            ],
            "reason": self._reason(program),
            "kernels": [describe(kernel) for kernel in program.kernels],
            "bytes_read": sum(kernel.footprint(load) for kernel in program.kernels for load in kernel.loads),
            "bytes_written": sum(kernel.footprint(kernel.store) for kernel in program.kernels),
        }

    def _summary(self) -> list[tuple[str, str]]:
        facts = self._facts()
        source, result = (f"{facts[name]['dtype']}{list(facts[name]['shape'])}" for name in ("input", "result"))
        verdict = "view" if facts["is_view"] else "kernel" if facts["kernels"] else "empty"
        verdict = verdict if self._lowered._program else "backend"
        rows = [
            (facts["operation"], " ".join(facts["pattern"].split())),
            ("input", source),
            ("result", result + f", strides {facts.get('strides')}" * facts["is_view"]),
            ("sizes", ", ".join(f"{name}={size}" for name, size in facts["sizes"].items()) or "none"),
            ("verdict", f"{verdict}: {facts['reason']}"),
            *((self._target, line) for line in facts["kernels"]),
        ]
        if self._lowered._program:
            rows.append(
                ("moves", f"{size_text(facts['bytes_read'])} read, {size_text(facts['bytes_written'])} written")
            )
        return rows

    def _repr_html_(self) -> str:
        stages = {stage: self._lowered.text(stage) for stage in self._readable}
        return str(late("einc.api.page.markup").fragment(self._solved, self._summary(), stages))

    def __repr__(self) -> str:
        summary = "".join(f"{label:<10} {text}\n" for label, text in self._summary())
        return "\n".join([summary, *map(self._lowered.text, self._readable)]).rstrip()
