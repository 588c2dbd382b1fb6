//! The host's side: who owns memory, when code is compiled, and what a library gives.

use std::fmt::Write;
use std::time::Instant;

use anyhow::Result;
use gpulab_kernels::ladder::shape::THREADS;
use gpulab_results::Source;
use gpulab_runtime::libraries::cublas::Precision;
use gpulab_runtime::libraries::nvrtc::{self, Compiled};
use gpulab_runtime::{Module, Shape, Timing};

use super::matmul;
use crate::lab::kernel::harness::{
    Array, Bench, Buffer, Case, Check, Figure, Lab, Ladder, Rung, Trial, Work, line, uniform,
    verify,
};

pub const LAB: Lab = Lab {
    name: "libraries",
    question: "Who owns the memory, and when is code compiled?",
    lesson: "\
        A kernel compiled at run time can build in what is known only then, at a price paid once.\n\
        A library has had that work done for it, and may trade precision for speed if allowed.",
    cases: &[
        Case::Trials("host-side", HOST_SIDE),
        Case::Trials("nvrtc", RUN_TIME),
        Case::Ladder(Ladder {
            name: "cublas",
            size: |bytes| (matmul::F32.size)(bytes.min(16 << 20)),
            work: Work::Products(None),
            rungs: &[
                Rung::new("f32", "Row-major operands, passed in swapped order.", |p| {
                    p.cublas(Precision::F32);
                }),
                Rung::new("tf32", "Tensor cores, which keep 10 bits of each.", |p| {
                    p.cublas(Precision::Tf32);
                }),
            ],
            contract: None,
            ..matmul::F32
        }),
    ],
};

const HOST_SIDE: &[Trial] = &[
    Trial::new("ownership", "Memory held after 100 buffers go out of scope.", |bench| {
        let before = bench.gpu.free_memory()?;
        (0..100).try_for_each(|_| bench.allocate::<u8>(2 << 20).map(drop))?;
        let held = before.saturating_sub(bench.gpu.free_memory()?);
        Ok(Figure::new((held >> 20) as f64, "MiB"))
    }),
    Trial::new("bad-launch", "Threads that run in a block of 2048.", |bench| {
        let counter = bench.zeros::<u32>(1)?;
        let tick = bench.kernel("tick")?;
        // SAFETY: it takes one slice.
        let refusal = unsafe { bench.launch(&tick, Shape::line(1, 2048), &[&counter]) }.err();
        let ran = bench.download::<u32>(&counter)?[0];
        verify(refusal.is_some() && ran == 0, "the driver accepted a block of 2048 threads")?;
        Ok(Figure::new(ran, "threads")
            .noting(refusal.map(|why| why.to_string()).unwrap_or_default()))
    }),
];

const RUN_TIME: &[Trial] = &[
    Trial::new("generic", "A polynomial of degree 32, read from memory.", |bench| {
        let coefficients = bench.upload(&coefficients())?;
        evaluate(bench, |x, out, shape| {
            // SAFETY: it takes three slices.
            unsafe { bench.time_launch("polynomial", shape, &[x, &coefficients, out]) }
        })
    }),
    Trial::new("generated", "The same, with its coefficients compiled in.", |bench| {
        // SAFETY: NVRTC has made the cubin.
        let module =
            unsafe { Module::load_image(&bench.gpu, "polynomial", &generate(bench)?.cubin) }?;
        let kernel = module.kernel("polynomial")?;
        evaluate(bench, |x, out, shape| {
            // SAFETY: it takes two arrays, and keeps within their count.
            unsafe {
                bench.time_launch(
                    &kernel,
                    shape,
                    &[&x.slice.address, &out.slice.address, &x.slice.count()],
                )
            }
        })
    }),
    Trial::new("compile", "NVRTC turns that source into machine code.", |bench| {
        on_host(|| generate(bench))
    }),
    Trial::new("load-cubin", "The driver loads the machine code.", |bench| {
        let Compiled { cubin, .. } = generate(bench)?;
        on_host(|| {
            // SAFETY: NVRTC has made the cubin.
            Ok(unsafe { Module::load_image(&bench.gpu, "polynomial", &cubin) }?
                .kernel("polynomial")?)
        })
    }),
    Trial::new("bad-source", "Errors in the log, for source with one mistake.", |bench| {
        let source = "__global__ void broken(float* out) { out[0] = missing; }";
        let log = match nvrtc::compile(source, "broken.cu", bench.gpu.info().compute_capability) {
            Err(nvrtc::Error::Rejected(log)) => log,
            outcome => outcome.map(|_| String::new())?,
        };
        let errors: Vec<_> = log.lines().filter(|line| line.contains("error:")).collect();
        verify(
            errors.iter().any(|line| line.contains("missing")),
            "the log does not name the mistake",
        )?;
        Ok(Figure::new(errors.len() as f64, "errors").from(Source::Host).noting(errors[0]))
    }),
];

fn on_host<T>(work: impl FnOnce() -> Result<T>) -> Result<Figure> {
    let start = Instant::now();
    let _made = work()?;
    Ok(Figure::new(start.elapsed().as_secs_f64() * 1e3, "ms").from(Source::Host))
}

const DEGREE: usize = 32;

fn coefficients() -> Array {
    uniform(2, DEGREE + 1, 0.0, 1.0)
}

fn generate(bench: &Bench) -> Result<Compiled> {
    let mut source = String::from(
        r#"extern "C" __global__ void polynomial(const float* in, float* out, unsigned count) {
             unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
             if (i >= count) return;
             float x = in[i], sum = 0;"#,
    );
    for coefficient in coefficients().view::<f32>() {
        writeln!(source, "sum = fmaf(sum, x, {coefficient:e}f);")?;
    }
    source += "out[i] = sum; }";
    Ok(nvrtc::compile(&source, "polynomial.cu", bench.gpu.info().compute_capability)?)
}

/// Lets `time` run a kernel for the polynomial, and checks it against Horner's rule in f64.
fn evaluate(
    bench: &Bench,
    time: impl Fn(&Buffer, &Buffer, Shape) -> Result<Timing>,
) -> Result<Figure> {
    let (numbers, coefficients) = (uniform(1, bench.bytes as usize / 32, 0.0, 1.0), coefficients());
    let (x, out) = (bench.upload(&numbers)?, bench.zeros::<f32>(numbers.count())?);
    let timing = time(&x, &out, line(x.slice.count(), THREADS))?;
    let (numbers, coefficients) = (numbers.view::<f32>(), coefficients.view::<f32>());
    let horner = |x: f64| coefficients.iter().fold(0.0, |sum, &next| sum * x + f64::from(next));
    let right = Array::from_fn(numbers.len(), |i| horner(numbers[i].into()) as f32);
    let mistakes =
        bench.compare(&out, 0, right.view(), Check::Floats { relative: 1e-5, absolute: 0.0 })?;
    verify(mistakes.is_none(), mistakes.map(|mistakes| mistakes.first).unwrap_or_default())?;
    Ok(Figure::new((2 * DEGREE * numbers.len()) as f64 / timing.median_us / 1e6, "TFLOP/s"))
}
