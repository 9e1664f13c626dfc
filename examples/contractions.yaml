# anyfloat bench examples/contractions.yaml
#
# Each set of formats in the scale form, D = alpha A B, and the bilinear form, D = alpha A B + beta C.
- &scale
  spec: abij,jc->abic
  sizes: {a: 32, b: 32, i: 16, j: 16, c: 32}
  dtype: f16
  compute: f32
  alpha: 1.5
- &bilinear
  <<: *scale
  spec: abkl,ijkl->abij
  sizes: 16 k=8 l=8
  beta: -0.5
- {<<: *scale, dtype: bf16}
- {<<: *bilinear, dtype: bf16}
- {<<: *scale, dtype: f32, compute: f16}
- {<<: *bilinear, dtype: f32, compute: f16}
- {<<: *scale, dtype: f32, compute: bf16}
- {<<: *bilinear, dtype: f32, compute: bf16}
- {<<: *scale, dtype: f64}
- {<<: *bilinear, dtype: f64}
- {<<: *scale, dtype: complex64, alpha: 1+2j}
- {<<: *bilinear, dtype: complex64, alpha: 1+2j, beta: 0.5j}
- {<<: *scale, dtype: complex128, compute: f64, alpha: 1+2j}
- {<<: *bilinear, dtype: complex128, compute: f64, alpha: 1+2j, beta: 0.5j}

# A permutation that scales and converts, and a reduction that accumulates.
- {spec: abc->cab, sizes: 64, dtype: f32, out-dtype: f16, alpha: 2}
- {spec: abc->b, sizes: 64, dtype: bf16, out-dtype: f32, alpha: 0.25, beta: 1}
