//! AMD's device maths library stays within the error bounds of the OpenCL specification, which it
//! is documented to meet.

use std::fmt::Write;
use std::path::PathBuf;
use std::sync::LazyLock;

use doorbell_isa::Launch;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::builds::{Build, each};
use crate::gpu::Gpu;
use crate::tools::{clang, run_tool};

const ITEMS: usize = 2048;

/// Each function, its number of arguments, and its bound in units in the last place.
/// `tgamma` is left out: below zero the library rounds `3 - x`, which alone can cost 100 of them.
#[rustfmt::skip]
const FUNCTIONS: [(&str, usize, f64); 29] = [
    ("sin", 1, 4.0), ("cos", 1, 4.0), ("tan", 1, 5.0), ("asin", 1, 4.0), ("acos", 1, 4.0), ("atan", 1, 5.0),
    ("sinh", 1, 4.0), ("cosh", 1, 4.0), ("tanh", 1, 5.0), ("asinh", 1, 4.0), ("acosh", 1, 4.0), ("atanh", 1, 5.0),
    ("exp", 1, 3.0), ("exp2", 1, 3.0), ("exp10", 1, 3.0), ("expm1", 1, 3.0), ("log", 1, 3.0), ("log2", 1, 3.0),
    ("log10", 1, 3.0), ("log1p", 1, 2.0), ("sqrt", 1, 3.0), ("cbrt", 1, 2.0), ("erf", 1, 16.0), ("erfc", 1, 16.0),
     ("pow", 2, 16.0), ("atan2", 2, 6.0), ("hypot", 2, 4.0), ("fmod", 2, 0.0), ("remainder", 2, 0.0),
];

/// Where `rocm-device-libs` puts its bitcode, unless `HIP_DEVICE_LIB_PATH` says otherwise.
fn library(name: &str) -> String {
    let default = || format!("/usr/lib/{}-linux-gnu/amdgcn/bitcode", std::env::consts::ARCH).into();
    let directory = std::env::var_os("HIP_DEVICE_LIB_PATH").map_or_else(default, PathBuf::from);
    directory.join(format!("{name}.bc")).to_str().unwrap().to_owned()
}

/// The host's long double results, each as a double and the remainder in that double's last places.
fn references(inputs: &[f64]) -> Vec<[f64; 2]> {
    let mut source = format!(
        "#define _GNU_SOURCE\n#include <math.h>\n#include <stdio.h>\ndouble in[{ITEMS}][2];\n"
    );
    source += "void put(long double exact) { double r[2] = {exact}; double ulp = nextafter(fabs(r[0]), INFINITY) - fabs(r[0]);
        r[1] = isfinite(r[0]) ? (exact - r[0]) / ulp : 0; fwrite(r, sizeof r, 1, stdout); }
        int main(void) { fread(in, sizeof in, 1, stdin);\n";
    for (name, arity, _) in FUNCTIONS {
        let arguments = ["in[i][0]", "in[i][1]"][..arity].join(", ");
        writeln!(source, "for (int i = 0; i < {ITEMS}; i++) put({name}l({arguments}));").unwrap();
    }
    let directory = tempfile::tempdir().unwrap();
    let program = directory.path().join("reference");
    clang(&["-x", "c", "-Wl,--no-as-needed", "-lm"], &(source + "}"), &program);
    bytemuck::pod_collect_to_vec(
        &run_tool(program.to_str().unwrap(), &[], bytemuck::cast_slice(inputs)).stdout,
    )
}

/// Inputs and the results for them, in double and then in single precision.
static CASES: LazyLock<[Cases; 2]> = LazyLock::new(|| [false, true].map(cases));
type Cases = (Vec<f64>, Vec<[f64; 2]>);

fn cases(single: bool) -> Cases {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let mut value = || match random.random_range(0..16) {
        0 => [0.0, -0.0, 1.0, -1.0, 2.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN]
            [random.random_range(0..8)],
        1..6 if single => f32::from_bits(random.random()).into(),
        1..6 => f64::from_bits(random.random()),
        6..11 => random.random_range(-1.0..1.0),
        _ => random.random_range(-30.0..30.0),
    };
    // Signalling NaNs are left out: C and OpenCL do not say what they give.
    let inputs: Vec<f64> = (0..2 * ITEMS)
        .map(|_| value())
        .map(|x| {
            if x.is_nan() {
                f64::NAN
            } else if single {
                f64::from(x as f32)
            } else {
                x
            }
        })
        .collect();
    let references = references(&inputs);
    (inputs, references)
}

fn error_in_last_places(single: bool, got: f64, [nearest, rest]: [f64; 2]) -> f64 {
    let rounded = if single { f64::from(nearest as f32) } else { nearest };
    if got == rounded || got.is_nan() && nearest.is_nan() {
        return 0.0;
    }
    let error = match single {
        true => {
            (got - nearest) / f64::from((rounded.abs() as f32).next_up() - rounded.abs() as f32)
        }
        false => (got - nearest) / (nearest.abs().next_up() - nearest.abs()) - rest,
    };
    if error.is_nan() { f64::INFINITY } else { error.abs() }
}

#[test]
#[ignore = "needs clang-22, lld-22 and rocm-device-libs"]
fn ocml_keeps_its_bounds() {
    each(Build::all().filter(|build| build.lanes == Build::usual(build.processor).lanes), measure);
}

fn measure(build: Build) {
    let mut source = String::new();
    for (name, arity, _) in FUNCTIONS {
        for (kind, suffix) in [("float", "f32"), ("double", "f64")] {
            let (parameters, arguments) =
                (vec![kind; arity].join(", "), ["in[i].x", "in[i].y"][..arity].join(", "));
            writeln!(source, "{kind} __ocml_{name}_{suffix}({parameters});").unwrap();
            writeln!(
                source,
                "__kernel void {name}_{suffix}(__global double *out, __global double2 *in) {{"
            )
            .unwrap();
            source += "uint i = __builtin_amdgcn_workgroup_id_x() * 256 + __builtin_amdgcn_workitem_id_x();\n";
            writeln!(source, "out[i] = __ocml_{name}_{suffix}({arguments}); }}").unwrap();
        }
    }
    let controls = [
        "daz_opt_off",
        "finite_only_off",
        "unsafe_math_off",
        "correctly_rounded_sqrt_on",
        if build.lanes == 64 { "wavefrontsize64_on" } else { "wavefrontsize64_off" },
        "isa_version_90a",
    ];
    let libraries: Vec<_> = ["ocml".into()]
        .into_iter()
        .chain(controls.map(|name| format!("oclc_{name}")))
        .map(|name: String| library(&name))
        .collect();
    let mut flags = vec!["-x", "cl"];
    flags.extend(
        libraries.iter().flat_map(|path| ["-Xclang", "-mlink-builtin-bitcode", "-Xclang", path]),
    );
    let gpu = Gpu::default();
    let module = gpu.load(&build.compile(&flags, &source));

    let mut failures = Vec::new();
    for (single, suffix) in [(true, "f32"), (false, "f64")] {
        let (inputs, references) = &CASES[usize::from(single)];
        let (input, output) = (gpu.upload(inputs), gpu.upload(&[0f64; ITEMS]));
        for ((name, _, bound), references) in FUNCTIONS.into_iter().zip(references.chunks(ITEMS)) {
            let launch = gpu.launch(
                &module,
                &format!("{name}_{suffix}"),
                ITEMS as u32,
                256,
                &[output, input],
            );
            gpu.run_clean(&module, Launch { checks: false, ..launch });
            let results = gpu.read::<f64>(output, ITEMS);
            let errors =
                (0..ITEMS).map(|i| (error_in_last_places(single, results[i], references[i]), i));
            let (worst, at) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
            if worst > bound {
                let (arguments, got, want) =
                    (&inputs[2 * at..][..2], results[at], references[at][0]);
                failures.push(format!(
                    "{name}_{suffix}{arguments:?} is {got:e}, not {want:e}: {worst:.1} ULP"
                ));
            }
        }
    }
    assert!(failures.is_empty(), "{build}: {failures:#?}");
}
