//! The private folder and the environment that make a program load the simulator.

use std::ffi::{CStr, CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::ptr::NonNull;
use std::{env, fs, io};

use doorbell_capi::driver_files;
use doorbell_capi::session::{self, LedgerReader, Session, Settings};
use object::{Object, ObjectSymbol};
use tempfile::TempDir;

use super::{cannot, pytest, sysfs};
use crate::failure::Failure;

/// The name that linked programs ask for.
pub(crate) const SONAME: &str = "libhsa-runtime64.so.1";
/// The name that LLVM's OpenMP opens.
const LINK_NAME: &str = "libhsa-runtime64.so";
const DRIVER: &str = "libdoorbell-kfd.so";
const DRIVER_FILES: &str = "driver";
const PYTHON: &str = "python";
const TARGET_LIST: &str = "targets.lst";

/// Settings that stop runtimes from hiding mistakes, unless the user has chosen otherwise.
const DEFAULTS: [(&str, &str); 3] = [
    // OpenMP would compute on the host, silently, when it cannot use the GPU.
    ("OMP_TARGET_OFFLOAD", "MANDATORY"),
    // OpenMP would hand one region's buffer, contents and all, to the next.
    ("LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD", "0"),
    // HIP would put a fifth stream on the queue of another, which orders the two.
    ("GPU_MAX_HW_QUEUES", "32"),
];

/// What a program runs on.
#[derive(Clone, Debug, Default)]
pub(crate) enum Rocr {
    /// The drop-in library.
    #[default]
    DropIn,
    /// Whichever ROCr the program finds, over the simulated driver.
    System,
    /// This one, over the same.
    At(PathBuf),
}

impl Rocr {
    pub(crate) fn parse(word: OsString) -> Result<Self, String> {
        if word == "system" {
            return Ok(Self::System);
        }
        let path = fs::canonicalize(word)
            .map_err(|error| format!("{error}; give `system`, or the path of {SONAME}"))?;
        if !is_plain(&path) {
            return Err(
                "the loader cannot preload a path with a space, `:`, `;` or `$` in it".into()
            );
        }
        let bytes = fs::read(&path).map_err(|error| error.to_string())?;
        let file = object::File::parse(&*bytes).ok();
        let defines = |name| {
            file.iter()
                .flat_map(|it| it.dynamic_symbols())
                .any(|it| it.is_definition() && it.name() == Ok(name))
        };
        match (defines("hsa_init"), defines("hsa_doorbell_note_rust_backend")) {
            (true, false) => Ok(Self::At(path)),
            (true, true) => {
                Err("that is doorbell's own library; leave the option out to use it".into())
            }
            (false, _) => Err(format!("that is not ROCr's {SONAME}")),
        }
    }

    /// The simulator's library for this, which is installed beside the present program.
    pub(crate) fn library(&self) -> Result<PathBuf, Failure> {
        let name = if matches!(self, Self::DropIn) { "doorbell-hsa" } else { "doorbell-kfd" };
        let program = env::current_exe().map_err(cannot("find the doorbell program"))?;
        let library = program.with_file_name(name);
        if library.is_file() {
            return Ok(library);
        }
        Err(Failure::new(format!(
            "the simulator's library is missing: there is no {}\n\
             Keep `{name}` beside `doorbell`. `cargo install` and `cargo build` make both, \
             but `cargo run` alone does not.",
            library.display()
        )))
    }
}

/// A folder that holds the library, and whatever is to go by ROCr's names. It is removed on drop.
pub(crate) struct Sandbox {
    folder: TempDir,
    /// The libraries that are preloaded as the kernel driver, and as ROCr.
    driver: Option<PathBuf>,
    runtime: Option<PathBuf>,
}

impl Sandbox {
    pub(crate) fn new(rocr: &Rocr, settings: &Settings) -> Result<Self, Failure> {
        let library = rocr.library()?;
        let create = || {
            let folder = private_folder()?;
            let link = |target: &Path, name| {
                let path = folder.path().join(name);
                symlink(target, &path).map(|()| path)
            };
            let as_rocr = |target| link(target, LINK_NAME).and_then(|_| link(target, SONAME));
            let (driver, runtime) = match rocr {
                Rocr::DropIn => (None, Some(as_rocr(&library)?)),
                Rocr::System => (Some(link(&library, DRIVER)?), None),
                // It is loaded by its own path, since it may look for its libraries beside itself.
                Rocr::At(path) => {
                    (Some(link(&library, DRIVER)?), Some(as_rocr(path).map(|_| path.clone())?))
                }
            };
            let target = format!("{}\n", settings.profile.processor());
            fs::write(folder.path().join(TARGET_LIST), target.repeat(settings.gpus as usize))?;
            sysfs::write(&folder.path().join(DRIVER_FILES), &settings.profile, settings.gpus)?;
            pytest::write_plug_in(&folder.path().join(PYTHON))?;
            Ok(Self { folder, driver, runtime })
        };
        create().map_err(cannot("make a private folder (set TMPDIR to a writable one)"))
    }

    pub(super) fn path(&self) -> &Path {
        self.folder.path()
    }

    /// A fresh place for the settings and journals of one attempt.
    pub(super) fn session(&self, settings: &Settings) -> Result<(Session, LedgerReader), Failure> {
        let folder = self.path().join(session::FOLDER);
        Session::create(folder, settings).map_err(cannot("write to the private folder"))
    }

    /// The command, set up to find the simulator however it looks for ROCr.
    pub(crate) fn command(&self, program: &OsStr) -> Command {
        let libraries =
            Vec::from_iter(self.driver.iter().chain(&self.runtime).map(|it| it.as_os_str()));
        let mut command = Command::new(program);
        // Preloading beats an RPATH, and the path serves `dlopen` of the other name.
        command.env("LD_PRELOAD", preloads(&libraries.join(OsStr::new(":"))));
        let path = joined(Some(self.path().into()), env::var_os("LD_LIBRARY_PATH"));
        command.env("LD_LIBRARY_PATH", path);
        // GCC's libgomp opens whatever this names.
        command.envs(self.runtime.iter().map(|it| ("HSA_RUNTIME_LIB", it)));
        // AddressSanitizer objects to any library ahead of it, though this one hides nothing from it.
        let asan = joined(env::var_os("ASAN_OPTIONS"), Some("verify_asan_link_order=0".into()));
        command.env("ASAN_OPTIONS", asan);
        // ThreadSanitizer would see copies in HIP and in the simulator, and none of their locks. A
        // later entry wins, so the user's come last.
        command.env(
            "TSAN_OPTIONS",
            joined(Some("ignore_noninstrumented_modules=1".into()), env::var_os("TSAN_OPTIONS")),
        );
        command.env(
            OsStr::from_bytes(driver_files::VARIABLE.to_bytes()),
            self.path().join(DRIVER_FILES),
        );
        let python = joined(env::var_os("PYTHONPATH"), Some(self.path().join(PYTHON).into()));
        command.env("PYTHONPATH", python);
        // hipcc builds for the GPUs in this list.
        command.env("ROCM_TARGET_LST", self.path().join(TARGET_LIST));
        for (name, value) in DEFAULTS {
            if env::var_os(name).is_none_or(|choice| choice.is_empty()) {
                command.env(name, value);
            }
        }
        command
    }
}

/// Takes away what would make one seed give several schedules.
pub(super) fn make_repeatable(command: &mut Command) {
    // OpenMP's idle threads would spin, for a time that they read from the processor.
    // Python would order its sets anew in each run.
    for (name, value) in [("OMP_WAIT_POLICY", "PASSIVE"), ("PYTHONHASHSEED", "0")] {
        if env::var_os(name).is_none_or(|choice| choice.is_empty()) {
            command.env(name, value);
        }
    }
    // A program may order things by their addresses. Some containers refuse this, and little depends on it.
    // SAFETY: the closure makes two system calls and allocates nothing.
    unsafe {
        command.pre_exec(|| {
            libc::personality((libc::personality(0xffff_ffff) | libc::ADDR_NO_RANDOMIZE) as _);
            Ok(())
        })
    };
}

/// The user's preloads stay ahead of the library, since sanitizers and tools that wrap HSA need that.
/// An allocator goes behind it, so that the library sees what is allocated and unmapped.
fn preloads(library: &OsStr) -> OsString {
    let theirs = env::var_os("LD_PRELOAD").unwrap_or_default();
    let names = theirs.as_bytes().split(|it| b": ".contains(it)).filter(|it| !it.is_empty());
    let (behind, ahead): (Vec<_>, _) =
        names.map(OsStr::from_bytes).partition(|it| is_allocator(it));
    [ahead, vec![library], behind].concat().join(OsStr::new(":"))
}

/// A library that the user preloads is in this process too, so the loader can be asked about it.
fn is_allocator(library: &OsStr) -> bool {
    let find = |library: &[u8], name: &CStr| {
        let library = CString::new(library).ok()?;
        // SAFETY: both are C strings, and `NOLOAD` runs no code.
        unsafe {
            let handle =
                NonNull::new(libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD))?;
            NonNull::new(libc::dlsym(handle.as_ptr(), name.as_ptr()))
        }
    };
    find(library.as_bytes(), c"malloc").is_some_and(|it| Some(it) != find(b"libc.so.6", c"malloc"))
        && find(library.as_bytes(), c"__sanitizer_set_report_path").is_none()
        && find(library.as_bytes(), c"hsa_init").is_none()
}

/// Two lists as one. An empty entry would mean the current folder, so none is left.
fn joined(first: Option<OsString>, second: Option<OsString>) -> OsString {
    let parts: Vec<_> = [first, second].into_iter().flatten().filter(|it| !it.is_empty()).collect();
    parts.join(OsStr::new(":"))
}

/// The loader's lists have no quoting, so a path with a separator in it is no use.
fn is_plain(path: &Path) -> bool {
    let special = |byte: &u8| byte.is_ascii_whitespace() || b":;$".contains(byte);
    !path.as_os_str().as_bytes().iter().any(special)
}

fn private_folder() -> io::Result<TempDir> {
    let fallbacks = ["/tmp", "/var/tmp", "/dev/shm"].map(PathBuf::from);
    let parents = std::path::absolute(env::temp_dir()).into_iter().chain(fallbacks);
    let mut builder = tempfile::Builder::new();
    builder.prefix("doorbell-").permissions(fs::Permissions::from_mode(0o700));
    let mut first_error = None;
    for parent in parents.filter(|it| is_plain(it)) {
        match builder.tempdir_in(parent) {
            Ok(folder) => return Ok(folder),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(first_error.unwrap_or_else(|| io::ErrorKind::NotFound.into()))
}
