"""Expressions that mean the same to einc and to PyTorch, and the operands that they name."""

import numpy as np

VIEWS = """
x.view(6, 4); x.view(-1); x.view((4, -1)); x.reshape(4, 6); x.permute(2, 0, 1); x.permute((1, 0, 2)); x.transpose(0, -1)
m.T; m.t(); x.mT; v.t(); x.swapaxes(0, 1); x.movedim(0, 2); x.movedim((0, 1), (2, 0)); x.unflatten(2, (2, -1))
v.expand(3, 4); x[:, :1].expand(-1, 5, -1); v.expand_as(x); x.view_as(x.view(4, 6)); x.reshape_as(x.view(8, 3))
x[:1].squeeze(); x[:1, :1].squeeze(1); x.squeeze(0); x.unsqueeze(-1); x.unsqueeze(1); x.flatten(); x.flatten(1)
s.flatten(); x.narrow(2, 1, 2); x.narrow(-1, -3, 2); x.select(1, -1); x.diagonal(); x.diagonal(1, 1, 2)
x.diagonal(-1, 2, 1); x.unfold(2, 2, 1); x.unfold(1, 2, 2); x.split(3, 2)[1]; x.split([1, 2], dim=1)[1]
x.chunk(3, 2)[1]; x.unbind(1)[2]; x[1]; x[-1, 1:]; x[..., ::2]; x[:, None, 1]; x[1, 2, 3]; x[()]; list(x)[1]
x.contiguous(); x.permute(2, 0, 1).view(4, 6); s.transpose(0, -1); s.unfold(-1, 1, 1)
"""

COPIES = """
x.tile(2); x.mT.ravel(); x.flip(dims=[1]); x.permute(dims=(2, 0, 1)).reshape(shape=(2, 12)); x.clone()
x.mT.contiguous(); x.mT.reshape(-1); x.flip(0); x.flip((1, -1)); x.repeat(2, 1, 2); v.repeat(2, 3); x.float(); x.roll(1)
x.roll((1, -1), (1, 2)); x.repeat_interleave(2, dim=1); x.tril(); m.triu(1); x.type_as(x.float()); x[i]; x[:, i]
x[..., j]; x[i, i]; x[i, :, i]; x[[1, 0, -1]]; x[i[:, None], i]; x[mask]; x[:, mask[0]]; x[x > 0]; x[i - 2]
x.index_select(1, i); x.index_select(-1, i[0]); x.masked_select(mask[0]); x.masked_fill(mask, 2.5)
x.masked_fill(mask[0], s); x.take(j); x.take(-j); m.gather(1, j); m.gather(0, j % 3); x.index_add(1, i, y[:, i])
x.where(mask, y); x.where(mask[0], v); m.scatter_add(1, j, y[0, :2, :3]); m.scatter(1, m.argsort(1)[:, :2], y[0, :, :2])
m.scatter(1, j, 1.5); x.sort(1).values; x.sort(descending=True)[0]; x.topk(2).values; x.topk(2, 1, largest=False).values
x.roll([1, 2], [2, 2]); x.mT.roll(-7); x.roll(3, 1); s.roll(1); x.index_add(1, i, y[:, i], alpha=2); s.flip(-1)
s.index_select(0, i[1]); s.gather(0, i[1]); s.gather(-1, i * 0); s.scatter_add(0, i[1], s); s.sort()[0]; s.topk(1)[0]
"""

ARITHMETIC = """
x.div(y, rounding_mode="trunc"); x.real; x.float().softmax(1, dtype=x.dtype); x + y; x - v; x * m; x / y; 2 - x; 3 / y
x * 2.5; -x; +x; abs(x); x**2; x**3; y**0.5; y**x; 2**x; x % y; x + s; x * i[0]; x.add(y, alpha=2); x.sub(v, alpha=0.5)
x.mul(y); x.div(2); x.pow(2); x.maximum(v); x.minimum(y); x.max(y); x.atan2(y); y.sqrt(); y.rsqrt(); x.exp(); x.expm1()
y.log(); y.log2(); y.log10(); y.log1p(); x.square(); y.reciprocal(); x.neg(); x.floor(); x.ceil(); x.round()
x.round(decimals=1); x.trunc(); x.frac(); x.sign(); x.abs(); x.remainder(0.7); x.sin(); x.cos(); x.tan(); x.tanh()
x.sinh(); x.cosh(); x.atan(); (y / 2).asin(); (y / 2).acos(); x.erf(); x.sigmoid(); x.relu(); x.clamp(-0.5, 0.5)
x.clamp(min=0); x.clamp(max=v); x.clamp(-y, v); x.clip(1, -1); x.clamp_min(0); x.clamp_max(y); m @ m.T; x @ v; v @ x.mT
v @ v; x @ m.T; m @ x.mT; x @ y.mT; x.matmul(v); m.mm(m.T); x.bmm(y.mT); v.dot(v); x.mul(other=y)
"""

REDUCTIONS = """
x.sum(); x.sum(1); x.sum(dim=(0, 2), keepdim=True); x.sum([-1]); s.sum(0); x.mean(); x.mean(-1, True); x.prod()
x.prod(1); x.max(); x.min(); x.max(1).values; x.min(dim=-1, keepdim=True)[0]; x.amax((0, 1)); x.amin(2, keepdim=True)
x.nansum(1); x.var(); x.var(1); x.var(1, False); x.var(dim=(1, 2), correction=2, keepdim=True); x.std()
x.std(-1, unbiased=False); x.logsumexp(1); x.cumsum(1); x.cumsum(dim=-1); x.cumprod(2); s.cumsum(0); x.softmax(1)
x.softmax(dim=-1); s.softmax(0); x.log_softmax(0); x.norm(); x.norm(1, dim=1); x.norm(dim=-1, keepdim=True)
x.nanmean(0); x.sum(np.int64(1)); x.var(np.int32(1)); x.cumsum(np.int64(1)); s.amin((0,)); s.norm(1, -1); x.norm("fro")
"""

#: `x * 1` is a copy that may be changed.
WRITES = """
(x * 1).add_(y); (x * 1).sub_(v, alpha=2); (x * 1).mul_(y); (x * 1).div_(y); (y * 1).pow_(x); (x * 1).neg_()
(x * 1).abs_(); (y * 1).sqrt_(); (x * 1).exp_(); (y * 1).log_(); (x * 1).floor_(); (x * 1).ceil_(); (x * 1).round_()
(x * 1).trunc_(); (x * 1).frac_(); (x * 1).relu_(); (x * 1).tanh_(); (x * 1).sigmoid_(); (x * 1).clamp_(-0.5, 0.5)
(x * 1).clamp_(min=v); (x * 1).zero_(); (x * 1).fill_(s); (x * 1).copy_(v); (x * 1).masked_fill_(mask[0], 3)
(m * 1).scatter_add_(1, j, y[0, :2, :3]); (x * 1).index_add_(1, i, y[:, i]); put(x, at[1], v)
put(x, at[:, 1:, ::2], 2.5); (x * 1).addcmul_(y, v, value=2); (x * 1).addcdiv_(v, y)
(x * 1).div_(y, rounding_mode="trunc"); put(x, at[mask], 0); put(x, at[mask], y[mask]); put(x, at[:, i[:2]], v)
put(x, at[i[:2], i[:2]], m[:2]); put(x, at[:, mask[0]], s); put(x, at[0, 1, 2], s); put(x, at[1], y[:1])
"""

#: These have no gradient.
DISCRETE = """
(j - 2).div(2, rounding_mode="trunc"); j.div(-2, rounding_mode="floor"); j.count_nonzero(1); (x * 1j).imag; x > y
x <= 0; x == x; x != v; x.eq(y); x.ne(0); x.lt(v); x.le(y); x.gt(0.5); x.ge(y); x.isnan(); x.isinf(); x.isfinite()
~mask; mask & (x > 1); mask | mask[0]; mask ^ True; mask.logical_and(x); mask.logical_or(mask); mask.logical_not()
x.argmax(); x.argmax(1); x.argmin(-1, keepdim=True); x.max(1).indices; x.argsort(1); x.topk(2).indices
x.isclose(x + 1e-6); mask.any(); mask.all(1); x.any(dim=0, keepdim=True); mask.sum(); mask.sum(1); mask.cumsum(2)
mask.nonzero(); mask.float(); x.long(); x.int(); x.bool(); x.half(); x.bfloat16().float(); j.double(); x.to(j)
x.to(j.dtype); j.sum(0, dtype=x.dtype); j + 1; j * j; j - 5; (j - 5) // 2; (j - 5) % 3; j / 2; j * 1.5; j**2; j << 2
j >> 1; j & 1; -j; j.sqrt(); j.clamp(1, 2); j.int() + j; j.int() * 2; j + mask[0, :2, :3]; j * x.float()[0, :2, :3]
x.half() * 2.5; x.half() + x.float(); x // y; j @ j.T; j.prod(); j.max(); j.int().sum(); j.floor(); j.clamp(0.5, 2.5)
x.float() * np.float64(2); x.float() / np.sqrt(2); x.new_zeros(2, 3); j.new_ones((2,)); x.new_full((2,), 7)
x[:0].sum(0); x[:, :0].softmax(1); x[:0] @ v; x[i[:0]]; x.data; m.scatter_add(1, j, y[0])
mask.any(()); (x * 1).round_(decimals=1); x[:0].roll(1, 0); x[mask.any()]; x[mask[:, :, 0]]; x[:0][mask[:0, 0, 0]]
"""


def listed(*tables):
    return [text.strip() for table in tables for line in table.splitlines() for text in line.split(";") if text]


DIFFERENTIABLE = listed(VIEWS, COPIES, ARITHMETIC, REDUCTIONS, WRITES)
EVERY = DIFFERENTIABLE + listed(DISCRETE)

FLOATS = "xymvs"


def arrays(seed=0):
    rng = np.random.default_rng(seed)
    x, y = rng.standard_normal((2, 3, 4)), rng.uniform(0.5, 1.5, (2, 3, 4))
    floats = {"x": x, "y": y, "m": rng.standard_normal((3, 4)), "v": rng.standard_normal(4), "s": np.array(0.7)}
    return {**floats, "i": np.array([1, 0, 1]), "j": np.array([[3, 0, 3], [1, 2, 2]]), "mask": x > 0.2}


def put(x, key, value):
    x = x.clone()
    x[key] = value
    return x


def namespace(make, operands, requires_grad=False):
    tensors = {name: make(x, requires_grad=requires_grad and name in FLOATS) for name, x in operands.items()}
    return {**tensors, "np": np, "at": np.s_, "put": put}
