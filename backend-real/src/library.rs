//! Finds and loads the HSA library.

use std::ffi::{CStr, OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use doorbell::{Error, ErrorKind, Result};
use hsa_sys::{Functions, c_void, hsa_status_t};
use libloading::os::unix;

const SONAME: &str = "libhsa-runtime64.so.1";
/// Only doorbell's stand-in for ROCr exports this.
const DROP_IN_MARK: &CStr = c"hsa_doorbell_version";

/// Why a library was tried. The search goes in the order of the variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// The caller named it. Nothing else is tried.
    Explicit,
    /// The process already has it, as under `doorbell run` or beside HIP.
    AlreadyLoaded,
    /// It is under `ROCM_PATH`.
    RocmPath,
    /// The dynamic loader's own search: `LD_LIBRARY_PATH`, run paths, its cache.
    LoaderPath,
    /// It is under `/opt/rocm`.
    DefaultPrefix,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Explicit => "the path given",
            Self::AlreadyLoaded => "already in the process",
            Self::RocmPath => "ROCM_PATH",
            Self::LoaderPath => "the dynamic loader's path",
            Self::DefaultPrefix => "ROCm's default folder",
        })
    }
}

/// A place that was tried in vain.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Attempt {
    /// Why it was tried.
    pub origin: Origin,
    /// What was asked of the dynamic loader.
    pub path: PathBuf,
    /// Why it did not serve.
    pub reason: String,
}

impl fmt::Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}): {}", self.path.display(), self.origin, self.reason)
    }
}

/// The whole story of a search, from [`Library::search`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Search {
    /// What was tried first, in order.
    pub failed: Vec<Attempt>,
    /// The first library that loaded.
    pub found: Option<Library>,
}

impl Search {
    fn run(candidates: Vec<(Origin, PathBuf)>) -> Self {
        let mut failed = Vec::new();
        for (origin, path) in candidates {
            match Library::load(origin, &path) {
                Ok(library) => return Self { failed, found: Some(library) },
                Err(reason) => failed.push(Attempt { origin, path, reason }),
            }
        }
        Self { failed, found: None }
    }

    /// The library, or a [`NoLibrary`](ErrorKind::NoLibrary) error that lists the attempts.
    #[track_caller]
    pub fn into_library(self) -> Result<Library> {
        if let Some(library) = self.found {
            return Ok(library);
        }
        let attempts: Vec<_> = self.failed.iter().map(Attempt::to_string).collect();
        let message =
            format!("tried {}. Install ROCr, or set ROCM_PATH to its folder", attempts.join("; "));
        Err(Error::new(ErrorKind::NoLibrary, "load the HSA library", message))
    }
}

/// What the drop-in library adds, so that it can be told of a sub-allocator's blocks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BlockFunctions {
    pub(crate) declare: extern "C" fn(*mut c_void, usize) -> hsa_status_t,
    pub(crate) release: extern "C" fn(*mut c_void) -> hsa_status_t,
}

/// An HSA library that is loaded, and need not have started. It is never unloaded, since its
/// threads can outlive every caller.
#[derive(Clone, Debug)]
pub struct Library {
    pub(crate) path: PathBuf,
    pub(crate) origin: Origin,
    pub(crate) drop_in: bool,
    pub(crate) blocks: Option<BlockFunctions>,
    pub(crate) functions: std::sync::Arc<Functions>,
}

impl Library {
    /// Loads the first library that it can, in the order of [`Origin`].
    pub fn search() -> Search {
        Search::run(candidates(std::env::var_os("ROCM_PATH")))
    }

    /// Loads this file and no other.
    ///
    /// # Safety
    /// Loading the file runs its initialisers, which must be sound. If it exports HSA's functions,
    /// they must have HSA's signatures and behaviour.
    #[track_caller]
    pub unsafe fn open(path: impl AsRef<Path>) -> Result<Self> {
        // The dynamic loader would take a bare name as something to search for.
        let path = Path::new(".").join(path);
        match Self::load(Origin::Explicit, &path) {
            Ok(library) => Ok(library),
            Err(reason) => {
                let message = format!("{}: {reason}", path.display());
                Err(Error::new(ErrorKind::NoLibrary, "load the HSA library", message))
            }
        }
    }

    /// The file that was loaded.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// How it was found.
    pub fn origin(&self) -> Origin {
        self.origin
    }

    /// Whether it is doorbell's simulator, standing in for ROCr.
    pub fn is_drop_in(&self) -> bool {
        self.drop_in
    }

    fn load(origin: Origin, path: &Path) -> Result<Self, String> {
        let only_if_present = if origin == Origin::AlreadyLoaded { libc::RTLD_NOLOAD } else { 0 };
        let flags = unix::RTLD_NOW | unix::RTLD_LOCAL | only_if_present;
        // SAFETY: this runs the library's initialisers. Whoever installed or named it vouches for it.
        let library = unsafe { unix::Library::open(Some(path), flags) }.map_err(|error| {
            if origin == Origin::AlreadyLoaded {
                return "not loaded".to_owned();
            }
            let text =
                std::error::Error::source(&error).map_or(error.to_string(), |e| e.to_string());
            text.strip_prefix(&format!("{}: ", path.display())).unwrap_or(&text).to_owned()
        })?;
        let find = |name: &CStr| {
            // SAFETY: the symbol is only taken as an address.
            let symbol = unsafe { library.get::<*mut c_void>(name.to_bytes_with_nul()) };
            symbol.map_or(std::ptr::null_mut(), unix::Symbol::into_raw)
        };
        // SAFETY: these names belong to HSA, and the library is kept for good below.
        let functions = unsafe { Functions::load(find) }
            .map_err(|missing| format!("not ROCr 5.2 or later: {missing}"))?;
        let drop_in = !find(DROP_IN_MARK).is_null();
        // SAFETY: these are the signatures that doorbell's library gives them. It only looks the
        // addresses up, so any may be passed.
        let (declare, release) = unsafe {
            (
                library.get(b"hsa_doorbell_declare_block\0"),
                library.get(b"hsa_doorbell_release_block\0"),
            )
        };
        let blocks = declare.ok().zip(release.ok());
        let blocks = blocks
            .map(|(declare, release)| BlockFunctions { declare: *declare, release: *release });
        // SAFETY: as above. With this, a trap that the caller gets as an error fails no `doorbell run`.
        let note = |it: &libloading::os::unix::Library| unsafe {
            it.get::<extern "C" fn() -> u32>(b"hsa_doorbell_note_rust_backend\0").map(|it| it())
        };
        // Under `doorbell run --rocr`, another library of the process has that function.
        let _ = note(&library).or_else(|_| note(&libloading::os::unix::Library::this()));
        std::mem::forget(library);
        let path = file_of(functions.hsa_init as *const c_void).unwrap_or_else(|| path.into());
        Ok(Self { path, origin, drop_in, blocks, functions: functions.into() })
    }
}

/// A library that the process has comes first: two HSA runtimes cannot share the driver, and
/// `ROCM_PATH` must not lead a program under `doorbell run` to the hardware.
fn candidates(rocm_path: Option<OsString>) -> Vec<(Origin, PathBuf)> {
    let mut list = vec![(Origin::AlreadyLoaded, SONAME.into())];
    if let Some(prefix) = rocm_path.filter(|prefix| !prefix.is_empty()) {
        let prefix = Path::new(&prefix);
        list.extend(["lib", "lib64"].map(|lib| (Origin::RocmPath, prefix.join(lib).join(SONAME))));
    }
    list.push((Origin::LoaderPath, SONAME.into()));
    list.push((Origin::DefaultPrefix, Path::new("/opt/rocm/lib").join(SONAME)));
    list
}

fn file_of(address: *const c_void) -> Option<PathBuf> {
    let mut info = std::mem::MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: `dladdr` fills `info` when it returns non-zero, with a name that is null or a C string.
    let name = unsafe {
        if libc::dladdr(address, info.as_mut_ptr()) == 0 {
            return None;
        }
        CStr::from_ptr(Some(info.assume_init().dli_fname).filter(|name| !name.is_null())?)
    };
    Some(OsStr::from_bytes(name.to_bytes()).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rocm_path_comes_after_a_loaded_library_and_before_the_system() {
        use Origin::*;
        let origins = |path: &str| -> Vec<_> {
            candidates(Some(path.into())).into_iter().map(|(origin, _)| origin).collect()
        };
        assert_eq!(origins("/x"), [AlreadyLoaded, RocmPath, RocmPath, LoaderPath, DefaultPrefix]);
        assert_eq!(origins(""), [AlreadyLoaded, LoaderPath, DefaultPrefix]);
    }

    #[test]
    fn a_failed_search_gives_each_place_and_its_reason() {
        let places = vec![
            (Origin::RocmPath, "/absent/hsa.so".into()),
            (Origin::LoaderPath, "libc.so.6".into()),
        ];
        let error = Search::run(places).into_library().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NoLibrary);
        for part in ["/absent/hsa.so (ROCM_PATH): cannot open", "no function `hsa_init`"] {
            assert!(error.message().contains(part), "{error}");
        }
    }
}
