"""The plainest WGSL for each case, in float32 with one thread for each output, run through wgpu alone."""

import numpy as np
import wgpu

from anyfloat.backends.webgpu.adapters import adapters

_PROGRAM = """
@group(0) @binding(0) var<storage, read> a: array<f32>;
@group(0) @binding(1) var<storage, read> b: array<f32>;
@group(0) @binding(2) var<storage, read_write> c: array<f32>;
@compute @workgroup_size(256) fn main(@builtin(global_invocation_id) id: vec3u) {{
    if id.x >= {outputs}u {{ return; }}
    {body}
}}"""
_PRODUCT = """var total = 0.0;
    for (var k = 0u; k < {depth}u; k++) {{
        total += a[id.x / {columns}u * {depth}u + k] * b[k * {step}u + id.x % {columns}u * {column_step}u];
    }}
    c[id.x] = total;"""


class Shaders:
    def __init__(self, number):
        self._device = adapters()[number].request_device_sync()

    def matmul(self, a, b):
        """`a` is row-major, and `b` that or column-major."""
        step, column_step = (stride // 4 for stride in b.strides)
        body = _PRODUCT.format(depth=len(b), columns=b.shape[1], step=step, column_step=column_step)
        return self._checked(body, a, b, a @ b)

    def add(self, a, b):
        return self._checked("c[id.x] = a[id.x] + b[id.x];", a, b, a + b)

    def _checked(self, body, a, b, expected):
        """A function that runs the shader and waits for it."""
        device = self._device
        usage = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC
        buffers = [device.create_buffer_with_data(data=each.ravel("K"), usage=usage) for each in (a, b)]
        buffers.append(device.create_buffer(size=expected.nbytes, usage=usage))
        module = device.create_shader_module(code=_PROGRAM.format(outputs=expected.size, body=body))
        pipeline = device.create_compute_pipeline(layout="auto", compute={"module": module})
        entries = [{"binding": number, "resource": each} for number, each in enumerate(buffers)]
        group = device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)

        def run():
            encoder = device.create_command_encoder()
            work = encoder.begin_compute_pass()
            work.set_pipeline(pipeline)
            work.set_bind_group(0, group)
            work.dispatch_workgroups(-(-expected.size // 256))
            work.end()
            device.queue.submit([encoder.finish()])
            device.queue.on_submitted_work_done_sync()

        run()
        result = np.frombuffer(device.queue.read_buffer(buffers[2]), np.float32)
        np.testing.assert_allclose(result, expected.ravel(), atol=1e-2)
        return run
