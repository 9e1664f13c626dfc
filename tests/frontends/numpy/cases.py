"""NumPy expressions, which the tests evaluate on arrays and on tensors of the same values."""

import numpy as np


def arrays():
    generator = np.random.default_rng(0)
    square = generator.normal(size=(4, 4))
    x, y = generator.normal(size=(2, 3, 4))
    v, w = generator.normal(size=(2, 4))
    return {
        "x": x,
        "y": y,
        "v": v,
        "w": w,
        "s": np.array(0.7),
        "p": generator.uniform(0.1, 0.9, (3, 4)),
        "t": np.array([0.0, 0.5, 1.25, 3.0]),
        "cube": generator.normal(size=(2, 3, 4)),
        "a": square,
        "spd": square @ square.T + np.eye(4),
        "z": x + 1j * y,
        "holes": np.where(x > 0.5, np.nan, x),
        "edges": np.array([[0, -0.0, np.inf, -np.inf], [np.nan, 27, -8, 1e-310], [1e300, 2.5, -2.5, -1]]),
        "i": generator.integers(-9, 9, (3, 4)),
        "j": generator.integers(1, 4, (3, 4)),
        "k": np.array([3, 0, 2, 0]),
        "m": np.arange(12).reshape(3, 4) % 3 > 0,
    }


def _lines(text):
    return [case.strip() for line in text.strip().splitlines() for case in line.split(";")]


def _each(names, *patterns):
    return [f"np.{name}{pattern}" for name in names.split() for pattern in patterns]


#: Their results have the format of their float operands, and are differentiable at these values.
SMOOTH = [
    *_each("absolute arccos arcsin arcsinh arctan arctanh cbrt conjugate cos cosh deg2rad degrees", "(p)"),
    *_each("exp exp2 expm1 fabs log log10 log1p log2 negative positive rad2deg radians reciprocal", "(p)"),
    *_each("sin sinc sinh sqrt square tan tanh", "(p)"),
    *_each("add arctan2 copysign divide fmax fmin fmod hypot logaddexp logaddexp2 maximum minimum", "(x, y)"),
    *_each("multiply remainder subtract vecdot inner kron vdot outer", "(x, y)"),
    *_each("sum prod mean max min amax amin var std median ptp", "(x)", "(x, 1, keepdims=True)"),
    *_each(
        "nansum nanprod nanmean nanmax nanmin nanvar nanstd nanmedian nancumsum nancumprod", "(x, axis=1)"
    ),
    *_each("cumsum cumprod sort flip diff", "(x)", "(x, axis=0)"),
    *_each("cumulative_sum cumulative_prod", "(x, axis=0, include_initial=True)"),
    *_each("quantile nanquantile percentile nanpercentile", "(x, [0.25, 0.6], axis=1)"),
    *_each(
        "copy diag diagflat diagonal ediff1d fliplr flipud matrix_transpose ravel real rot90 trace", "(x)"
    ),
    *_each("transpose tril triu unstack", "(x)"),
    *_each("atleast_1d atleast_2d atleast_3d", "(s)", "(v, x, cube)"),
    *_each("concatenate stack hstack vstack dstack column_stack", "((v, w))", "([x, y])"),
    *_each("convolve correlate", "(v, w)", "(v, w[:2], 'same')", "(v[:2], w, 'same')", "(v[:3], w, 'full')"),
    *_each("linalg.det linalg.inv linalg.cholesky linalg.norm linalg.svdvals linalg.trace", "(spd)"),
    *_each(
        "linalg.diagonal linalg.matrix_transpose linalg.matrix_norm linalg.vector_norm linalg.pinv", "(x)"
    ),
    *_each("fft.fftshift fft.ifftshift fft.hfft fft.irfft fft.irfft2 fft.irfftn", "(x)"),
    *[f"np.pad(x, ((1, 2), (5, 0)), {mode!r})" for mode in ("edge", "reflect", "symmetric", "wrap", "mean")],
    *_lines("""
    np.arccosh(p + 1); np.power(p, y); np.power(2, x); np.ldexp(x, i); np.modf(x * 3)[0]; np.cbrt(x)
    np.matmul(x, a); np.matvec(x, v); np.vecmat(v, a); np.vecdot(x, y, axis=0); np.add(x, [1, 2.5, 3, 4])
    np.add.reduce(x); np.multiply.reduce(x, axis=(0, 1), keepdims=True); np.maximum.reduce(x, 1, initial=0)
    np.logaddexp.reduce(x); np.add.accumulate(x); np.multiply.accumulate(x, 1); np.maximum.accumulate(x, -1)
    np.subtract.outer(v, x); np.divide(x, y * m, out=np.zeros_like(x), where=m); np.fmin.reduce(x, None)
    np.sum(x, 0, None, None, np._NoValue, 2, m); np.prod(x, where=m, initial=3); np.mean(x, 1, where=m)
    np.min(x, 0, where=m, initial=0.25); np.var(x, ddof=1); np.std(x, 1, correction=1); np.var(x, where=m)
    np.std(x, 0, ddof=1, keepdims=True, where=m); np.average(x, 1, [1, 2, 3, 4]); np.average(x, weights=p)
    np.cov(x); np.cov(v, w, ddof=0); np.corrcoef(x, rowvar=False); np.trace(a, 1); np.where(m, x, 0)
    np.where(x > 0, 0.25, y); np.clip(x, -0.5, None); np.clip(x, a_min=y, a_max=2); np.clip(x, max=0.5)
    np.select([x < 0, x < 1], [y, 2.5], default=x); np.select([m], [x])
    np.piecewise(x, [x < 0, x > 1], [np.cos, 2, np.sqrt]); np.piecewise(x, [x > 0], [lambda e, c: e * c], 3)
    np.nan_to_num(x); np.real_if_close(x + 0j); np.roll(x, 1); np.roll(x, (1, -1), axis=(0, 1))
    np.reshape(x, (2, -1)); np.reshape(x, (2, 6), order='F'); np.ravel(cube, 'F'); np.ravel(x, 'K')
    np.resize(v, (3, 3)); np.expand_dims(x, (0, 2)); np.squeeze(x[:1]); np.swapaxes(cube, 0, 2)
    np.moveaxis(cube, 0, -1); np.rollaxis(cube, 2); np.rollaxis(cube, 0, 3); np.transpose(cube, (1, 0, 2))
    np.rot90(cube, -1, (2, 0)); np.tile(v, (2, 2)); np.repeat(x, [1, 0, 2], axis=0); np.repeat(x, 2)
    np.tril(v, -1); np.diag(v, 1); np.broadcast_to(v, (2, 4)); np.broadcast_arrays(v, x); np.copy(x, 'F')
    np.meshgrid(v, w[:2]); np.meshgrid(v, w, indexing='ij', sparse=True); np.concatenate([x, y], None)
    np.lib.stride_tricks.sliding_window_view(x, 2, axis=1); np.concatenate(([0], v, [1.5])); np.stack(x, -1)
    np.append(v, 0.5); np.append(x, [w], axis=0); np.block([[x, y], [v, w]]); np.block([v, 1, s])
    np.split(x, 2, 1); np.split(v, [1, 3]); np.array_split(x, 2); np.hsplit(x, 2); np.hsplit(v, 2)
    np.vsplit(x, [1]); np.dsplit(cube, 2); np.delete(x, 1, 0); np.delete(x, np.s_[::2]); np.delete(v, k)
    np.insert(v, 1, 0.5); np.insert(x, 1, y[:, 0], axis=1); np.insert(x, [3, 0], y[:2], 0); np.insert(v, 0, w)
    np.insert(x, [1], y[:, :2], 1); np.insert(v, slice(1, 3), s); np.trim_zeros(t); np.pad(x, 1)
    np.pad(v, (1, 2), constant_values=(3, 4)); np.pad(x, 2, 'linear_ramp', end_values=(1, -1))
    np.pad(x, 1, 'maximum', stat_length=2); np.pad(x, 1, 'median')
    np.pad(v, 2, 'reflect', reflect_type='even'); np.apply_along_axis(np.sum, 0, x)
    np.apply_along_axis(lambda e, c: np.outer(e, e) * c, 1, cube, c=2); np.take(x, [5, 0])
    np.take(x, k + 3, 1, mode='wrap'); np.take(v, i, mode='clip'); np.take(v, 1); np.take_along_axis(x, j, 1)
    np.take_along_axis(x, k, None); np.compress([0, 1], x, 0); np.extract(m, x); np.choose(j - 1, [x, v, 0.5])
    np.choose(i, (x, y), mode='clip'); np.sort(x, None, kind='stable'); np.partition(v, 2)[2]
    np.diff(x, 2, prepend=0, append=y); np.ediff1d(v, to_begin=1, to_end=w); np.gradient(x)
    np.gradient(x, 0.5, axis=1, edge_order=2); np.gradient(x, s, t); np.gradient(v, [0, 1, 3, 4])
    np.gradient(x, t + p[0], axis=-1, edge_order=2); np.trapezoid(x, t); np.trapezoid(x, dx=0.5, axis=0)
    np.unwrap(x * 3); np.unwrap(x, axis=0, period=1); np.interp(p, t, v)
    np.interp(x, [0, 1], [2, 4], right=0); np.polyval([1, 0.1, 2], x); np.polyval(v, x); np.polyval(v, 0.5)
    np.vander(v); np.vander(v, 3, True); np.polyfit(t, v, 1); np.polyfit(t, x.T, 1, w=p[0])
    np.linspace(s, 2, 5); np.linspace(s, 2, 1); np.linspace(v, w, 3, endpoint=False, retstep=True, axis=1)
    np.logspace(0, s, 4, base=2); np.geomspace(s, 8, 4); np.geomspace(-p[0], -2, 3, endpoint=False)
    np.full_like(x, s); np.astype(x, x.dtype); np.array([[s, 0.1], v[:2]], like=x); np.dot(x, v)
    np.dot(2.5, x); np.dot(cube, a); np.inner(s, v); np.tensordot(cube, x); np.tensordot(x, a, 1)
    np.cross(v[:3], w[:3]); np.cross(x, y, axis=0); np.cross(x, [0, 0, 1], axisa=0); np.einsum('ij,j', x, v)
    np.einsum('ij,jk,k->i', x, a, v, optimize='optimal'); np.einsum(x, [0, 1], [1, 2, 3, 4.5], [1], [0])
    np.einsum('ij,jk,k', x, a, v, optimize=['einsum_path', (1, 2), (0, 1)]); np.linalg.multi_dot([x, a, v])
    np.linalg.multi_dot([v, a, spd]); np.linalg.matmul(x, v); np.linalg.outer(v, w); np.linalg.vecdot(x, y)
    np.linalg.cross(x, y, axis=0); np.linalg.tensordot(x, y); np.linalg.matrix_power(a, 2)
    np.linalg.norm(x, 1, axis=0, keepdims=True); np.linalg.norm(v, np.inf); np.linalg.solve(spd, v)
    np.linalg.solve(spd, x.T); np.linalg.slogdet(spd); np.linalg.eigvalsh(spd)
    np.linalg.eigh(spd).eigenvalues; np.linalg.eigvals(spd); np.linalg.eig(spd).eigenvalues; np.linalg.qr(x.T)
    np.linalg.qr(a, 'r'); np.linalg.svd(x, compute_uv=False); np.linalg.svd(x, False).S
    np.linalg.lstsq(x.T, v, rcond=None)[:2]; np.linalg.cond(spd); np.linalg.cond(spd, 1)
    np.fft.irfft(np.fft.rfft(x, 6, 0, 'ortho'), axis=0); x.sum(where=m); x.max(initial=5); x.std(where=m)
    x.take(k, mode='wrap'); x.flatten('F'); x.ravel(order='F'); x.reshape(4, 3, order='F'); x.copy(order='F')
    x.conjugate(); x.compress([1, 0, 1], 0); x.T.flat[1::3]; x.flat[5]; (j - 1).choose([x, y, p])
    """),
]

OTHERS = [
    *_each("ceil floor trunc rint sign signbit isfinite isinf isnan isposinf isneginf fix round", "(edges)"),
    *_each("cbrt fabs modf spacing logical_not nan_to_num", "(edges)"),
    *_each("fmax fmin fmod heaviside logaddexp2", "(edges, y)", "(edges, -2)", "(0.1, edges)"),
    *_each("equal not_equal less less_equal greater greater_equal floor_divide divmod nextafter", "(x, y)"),
    *_each("logical_and logical_or logical_xor", "(m, x > 0)"),
    *_each("bitwise_and bitwise_or bitwise_xor left_shift right_shift fmod divmod power fmax", "(i, j)"),
    *_each("all any argmax argmin count_nonzero argsort", "(i)", "(i, axis=0)"),
    *_each("argwhere flatnonzero nonzero where unique unique_all unique_counts unique_inverse invert", "(i)"),
    *_each("nanargmax nanargmin nanmean", "(holes, axis=1)"),
    *_each("angle imag isreal iscomplex absolute exp sinc var linalg.norm real_if_close", "(z)"),
    *_each("zeros_like ones_like", "(x)", "(i, float, shape=2)", "(x, dtype='i4', order='F')"),
    *_each("shape ndim size iscomplexobj isrealobj", "(x)", "(z)"),
    *_each("diag_indices_from tril_indices_from triu_indices_from", "(a)"),
    *_each("union1d intersect1d setdiff1d isin", "(i, j)"),
    *_each("fft.fft fft.ifft fft.fft2 fft.ifft2 fft.fftn fft.ifftn", "(z)", "(x, norm='forward')"),
    *_each("fft.rfft fft.rfft2 fft.rfftn fft.ihfft", "(x)"),
    *_each("allclose isclose array_equal array_equiv", "(x, x)", "(x, y)", "(x, x + 1e-7)", "(t[0], 0)"),
    *_each("may_share_memory shares_memory", "(x, y + 1)", "(x[:, ::2], x[:, 1::2])", "(x[::-1], x.T[1])"),
    *_lines("""
    np.ldexp(edges, i * 300); np.ldexp(x, -1070); np.ldexp(np.astype(i, float), 2); np.float_power(i, 2)
    np.fmod(i, -4); np.around(x, 2); np.round(i, -1); np.angle(z, deg=True)
    np.nan_to_num(edges, nan=1, posinf=2); np.add(i, j, dtype=float); np.multiply(x, 2, dtype=np.float32)
    np.less(x, y, dtype=bool); np.add(x, 1, dtype=int, casting='unsafe'); np.equal(t, [0, 0.5, 1, 3])
    np.abs(z, dtype='f8'); np.logical_or.reduce(m, axis=None); np.logical_and.reduce(m)
    np.add.reduce(m, dtype=float); np.bitwise_xor.accumulate(i); np.fmax.accumulate(holes, 1)
    np.add.reduce(s); np.less.outer(v, w); np.sum(m); np.sum(i, where=m, initial=2.5); np.mean(i, dtype=float)
    np.var(i, dtype=np.float64); np.all(i, where=m); np.any(i > 5, 1, where=m); np.max(x[:0], 0, initial=3)
    np.var(z, where=m); np.argmax(x, 1, keepdims=True); np.quantile(x, 0.3, method='lower')
    np.average(x, 0, returned=True); np.bincount(k, v, 6); np.bincount(k); np.histogram(x, 3)
    np.histogram(x, [-1, 0, 2], weights=p); np.digitize(x, t, right=True); np.searchsorted(t, x, 'right')
    np.searchsorted(t, 0.5); np.lexsort((i, j)); np.sort(np.unique_values(i)); np.unique(i, True, True, True)
    np.argpartition(v, 1)[1]; np.isin(i, [1, 2]); np.unravel_index(np.argmax(cube), cube.shape)
    np.unravel_index(k, (2, 2)); np.size(x, 1); np.take(v, []); np.array_equal(holes, holes)
    np.array_equal(holes, holes, equal_nan=True); np.array_equal(x, v); np.array_equal(t, [0, 0.5, 1.25, 3])
    np.array_equiv(x, v[:2]); np.allclose(x, y, atol=9); np.empty_like(x, int).shape; np.full_like(i, 2.7)
    np.full_like(x, v, shape=(2, 4)); np.astype(i, float); np.linspace(-s, 9, 4, dtype=int)
    np.concatenate([i, j], dtype='f8'); np.vstack([x, y], dtype='f4'); np.pad(i, 2, 'mean')
    np.pad(i, 3, 'linear_ramp'); np.pad(v, 1, 'empty')[1:-1]; np.insert(k, 1, 2.7); np.delete(x, m[0], 1)
    np.polyval([1, 2], i); np.vander(k); np.vander(v, 0); np.trim_zeros(k, 'b'); np.result_type(x, 'f4', 1j)
    np.result_type(i, np.int8); np.can_cast(x, 'f4'); np.can_cast(i, float); np.vdot(z, z)
    np.vecmat(z[0], z.T); np.correlate(z[0], z[1, :3], 'same'); np.correlate(z[0, :2], z[1])
    np.einsum('ij->i', i, dtype=float); np.linalg.eigh(z @ z.T.conj() + z[:, :3], 'U')[0]
    np.linalg.eigvals(a); np.linalg.lstsq(x.T, v, -1)[3]; np.linalg.matrix_rank(np.outer(v, w))
    np.linalg.matrix_rank(x, tol=1); np.linalg.matrix_rank(v); np.linalg.pinv(x, 0.5)
    np.linalg.qr(x.T, 'complete'); np.linalg.svd(x); np.linalg.eigvalsh(a, 'U'); np.linalg.eigh(a)[0]
    np.piecewise(v, v > 0, [1, -1]); np.zeros(2, like=x); np.ones((2, 2), int, like=x)
    np.empty(3, like=x).shape; np.full(2, 0.1, like=x); np.eye(2, 3, 1, like=x); np.identity(2, 'f4', like=x)
    np.arange(3, like=x); np.arange(0, 1, 0.25, like=x); np.asarray([0.1, 2], like=x); np.max(x, where=True)
    np.fft.fftn(x, (2, 6), (0, 1)); np.fft.irfft2(np.fft.rfft2(x), s=x.shape); x.astype(float)
    z.astype(complex); x.sum(dtype=float); x.var(dtype=float); x.astype('float32', order='F')
    x.argsort(kind='stable'); x.itemsize; z.itemsize; len(x.flat); list(x.T.flat); v.argpartition(1)[1]
    """),
]

#: Statements that write into their operands.
WRITES = _lines("""
    np.add(x, y, out=x); np.sin(v, x); np.modf(y, out=(x, p)); np.cbrt(y, out=x[::-1]); np.matmul(y, a, out=x)
    np.multiply(y, 2, out=x, where=m); np.add(x, 1, out=i, casting='unsafe'); np.less(x, y, out=p)
    np.add(1, 0.1, out=x); np.add.reduce(x, out=v); np.add.accumulate(y, out=x)
    np.multiply.outer(v, w, out=a); np.sum(x, 0, out=v); np.clip(x, 0, 1, x); np.dot(a, w, v)
    np.concatenate([v[:2], w[:2]], out=t); np.einsum('ij->j', x, out=v); np.fft.fft(x, out=z); x.sum(0, out=v)
    x.std(0, out=v); y.dot(a, out=x); np.add.at(v, k, w); np.subtract.at(x, ([0, 0], [1, 1]), 2)
    np.add.at(v, [0, 0], [1, 2.5]); np.copyto(x, v); np.copyto(x, 0.1, where=m); np.copyto(i, y, 'unsafe')
    np.fill_diagonal(x, 0); np.fill_diagonal(x.T, [1, 2]); np.put(x.T, [1, -2, 7], [8, 9])
    np.put(v, 9, 1, mode='clip'); np.put_along_axis(x, j[:, :1], 0, 1); np.putmask(x, m, v)
    np.place(x, m, [1, 2, 3]); np.nan_to_num(holes, copy=False); x.sort(); x.T.sort(axis=1, kind='stable')
    x.put(k[:3], w); a.flat.__setitem__(np.s_[::5], 2); x.T.flat.__setitem__(m.ravel(), 0)
    setattr(x, 'flat', [1, 2])
""")
