"""Cuts an entry into basic blocks, and orders them so that threads that part meet again as early as they can.

The launch always runs the earliest block that has threads waiting. Both arms of a branch come before their join, and
all of a loop comes before its exit, wherever the compiler placed them in the text.
"""

from dataclasses import dataclass, field, replace

from .errors import Unsupported
from .syntax import Instruction, Name

EXIT = "<exit>"


@dataclass
class BasicBlock:
    """Unguarded instructions, after which each thread goes to `targets[selector]`, or to the only target."""

    instructions: list = field(default_factory=list)
    targets: list = field(default_factory=lambda: [EXIT])
    selector: object = None
    branch: Instruction | None = None


def basic_blocks(entry):
    """Map labels to blocks, starting with the first. A guarded instruction becomes a block that threads may skip."""
    block = BasicBlock()
    blocks = {"<start>": block}

    def begin(label):
        blocks[label] = BasicBlock()
        return blocks[label]

    for position, statement in enumerate(entry.body):
        if isinstance(statement, str):
            if statement in blocks:
                raise Unsupported(f"the label {statement} is defined twice")
            block.targets = [statement]
            block = begin(statement)
            continue
        after, guarded = f"<after {position}>", f"<guarded {position}>"
        if statement.guard:
            block.selector, block.targets, block.branch = statement.guard, [after, guarded], statement
            block = begin(guarded)
        if statement.opcode in ("bra", "ret", "exit"):
            block.targets, block.branch = [_destination(statement)], statement
            block = begin(after)
        elif statement.guard:
            block.instructions, block.targets = [replace(statement, guard=None)], [after]
            block = begin(after)
        else:
            block.instructions.append(statement)

    for block in blocks.values():
        for target in block.targets:
            if target != EXIT and target not in blocks:
                raise Unsupported(f"no label is named {target}\n  {block.branch}")
    return blocks


def _destination(branch):
    match branch.opcode, [modifier for modifier in branch.modifiers if modifier != "uni"], branch.operands:
        case "ret" | "exit", [], []:
            return EXIT
        case "bra", [], [Name(label)]:
            return label
    raise Unsupported(f"unknown form of branch\n  {branch}")


def run_order(blocks):
    """List the reachable labels, each after those that lead to it.

    The head of a loop appears again after the body. Threads that go round wait there for the rest of their iteration.
    """
    labels = _reverse_postorder(blocks)
    predecessors = {label: [] for label in [*labels, EXIT]}
    for label in labels:
        for target in blocks[label].targets:
            predecessors[target].append(label)

    def arrange(labels):
        order, unplaced = [], set(labels)
        for head in labels:
            if head not in unplaced:
                continue
            # Whatever is still unplaced and yet leads to this block is in a loop with it.
            loop, frontier = set(), [head]
            while frontier:
                found = unplaced.intersection(predecessors[frontier.pop()]) - loop
                loop |= found
                frontier += found
            unplaced -= loop | {head}
            order.append(head)
            if loop:
                order += [*arrange([label for label in labels if label in loop and label != head]), head]
        return order

    return arrange(labels)


def _reverse_postorder(blocks):
    start = next(iter(blocks))
    finished, seen, path = [], {start, EXIT}, [start]
    while path:
        target = next((target for target in blocks[path[-1]].targets if target not in seen), None)
        if target is None:
            finished.append(path.pop())
        else:
            seen.add(target)
            path.append(target)
    return finished[::-1]
