//! The ways in which test kernels are compiled.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use doorbell_isa::Target;

use crate::gpu::{Gpu, Module, file};
use crate::tools::code_object;

/// One chip for each instruction set.
pub(crate) const PROCESSORS: [&str; 9] =
    ["gfx906", "gfx908", "gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1151", "gfx1201"];

pub(crate) fn target(processor: &str) -> Target {
    Target::from_name(processor).unwrap()
}

/// 9 for `gfx90a`, and 11 for `gfx1151`.
pub(crate) fn generation(processor: &str) -> u32 {
    processor[3..processor.len() - 2].parse().unwrap()
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Build {
    pub processor: &'static str,
    pub optimised: bool,
    pub lanes: u32,
}

impl Build {
    /// Those that `tests/kernels/build.sh` makes.
    pub(crate) fn committed() -> impl Iterator<Item = Self> {
        let optimised = ["gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1201"].map(Self::usual);
        optimised.into_iter().chain([Self { optimised: false, ..Self::usual("gfx90a") }])
    }

    /// Every instruction set, optimised and not, and RDNA's also with waves of 64.
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        PROCESSORS.map(Self::usual).into_iter().flat_map(|usual| {
            let wide = (usual.lanes == 32).then_some(Self { lanes: 64, ..usual });
            [usual, Self { optimised: false, ..usual }].into_iter().chain(wide)
        })
    }

    /// What a compiler makes at `-O2` unless it is told otherwise.
    pub(crate) fn usual(processor: &'static str) -> Self {
        Self { processor, optimised: true, lanes: if generation(processor) == 9 { 64 } else { 32 } }
    }

    pub(crate) fn generation(self) -> u32 {
        generation(self.processor)
    }

    pub(crate) fn is_committed(self) -> bool {
        Self::committed().any(|build| build == self)
    }

    pub(crate) fn compile(self, arguments: &[&str], source: &str) -> Vec<u8> {
        let lanes = format!("-DLANES={}", self.lanes);
        let size = if self.lanes == 64 { "-mwavefrontsize64" } else { "-mno-wavefrontsize64" };
        let own = [if self.optimised { "-O2" } else { "-O0" }, size, &lanes];
        code_object(self.processor, &[arguments, &own].concat(), source)
    }

    /// The code object of `tests/kernels/NAME.cl`.
    pub(crate) fn object(self, name: &'static str) -> Vec<u8> {
        type Objects = HashMap<(Build, &'static str), Arc<OnceLock<Vec<u8>>>>;
        static COMPILED: LazyLock<Mutex<Objects>> = LazyLock::new(Mutex::default);
        if self.is_committed() {
            return file(&format!("tests/kernels/{name}.{self}.hsaco"));
        }
        let object = Arc::clone(COMPILED.lock().unwrap().entry((self, name)).or_default());
        let source = format!("#include \"{}/tests/kernels/{name}.cl\"", env!("CARGO_MANIFEST_DIR"));
        let flags = ["-x", "cl", "-cl-std=CL2.0", "-mllvm", "-amdgpu-internalize-symbols"];
        object.get_or_init(|| self.compile(&flags, &source)).clone()
    }

    pub(crate) fn load(self, name: &'static str) -> (Gpu, Module) {
        let gpu = Gpu::default();
        let module = gpu.load(&self.object(name));
        (gpu, module)
    }
}

impl fmt::Display for Build {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.O{}", self.processor, if self.optimised { 2 } else { 0 })?;
        if self.lanes == Self::usual(self.processor).lanes {
            Ok(())
        } else {
            f.write_str(".wave64")
        }
    }
}

/// Makes two tests of each function of a [`Build`]: for the committed builds, and for the others.
macro_rules! test_on_every_build {
    ($($name:ident),* $(,)?) => {
        mod committed {$(
            #[test]
            fn $name() {
                $crate::builds::each($crate::builds::Build::committed(), super::$name);
            }
        )*}
        mod compiled {$(
            #[test]
            #[ignore = "needs clang-22 and lld-22"]
            fn $name() {
                let builds = $crate::builds::Build::all().filter(|build| !build.is_committed());
                $crate::builds::each(builds, super::$name);
            }
        )*}
    };
}
pub(crate) use test_on_every_build;

/// Runs `test` on every build, and names all those on which it fails.
pub(crate) fn each(builds: impl Iterator<Item = Build>, test: fn(Build)) {
    let failed = builds.filter(|&build| std::panic::catch_unwind(|| test(build)).is_err());
    let failed: Vec<_> = failed.map(|build| build.to_string()).collect();
    assert!(failed.is_empty(), "failed on {failed:?}");
}
