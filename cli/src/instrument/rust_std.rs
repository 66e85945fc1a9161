//! Adds the hooks to Rust's standard library, whose locks and threads are compiled already.
//!
//! Its objects carry their bitcode, and the toolchain carries LLVM. So this needs neither the
//! library's source nor a nightly compiler.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, ptr};

use libloading::Library;
use object::{Object, ObjectSection};

use super::tools::{cannot, output};
use crate::failure::Failure;

type Handle = *mut c_void;
type Text = *const c_char;

/// Calls a function of LLVM's C interface. The types of the arguments are written out.
macro_rules! call {
    ($llvm:expr, $name:expr, ($($argument:expr => $type:ty),*) $(-> $output:ty)?) => {{
        let name: &str = $name;
        let function = $llvm.get::<unsafe extern "C" fn($($type),*) $(-> $output)?>(name);
        function.map_err(|_| Failure::new(format!("the toolchain's LLVM has no {name}")))?($($argument),*)
    }};
}

/// Rewrites these archives, and adds the object `hooks` to the first, which every program links.
pub(super) fn instrument(
    sysroot: &Path,
    libraries: &[PathBuf],
    hooks: &Path,
) -> Result<(), Failure> {
    let llvm = open_llvm(sysroot)?;
    libraries.iter().try_for_each(|library| rewrite(&llvm, library))?;
    output(Command::new("ar").arg("rs").arg(&libraries[0]).arg(hooks)).map(drop)
}

fn rewrite(llvm: &Library, library: &Path) -> Result<(), Failure> {
    let folder = tempfile::tempdir().map_err(cannot("make a folder"))?;
    let ar = |operation| {
        let mut ar = Command::new("ar");
        ar.arg(operation).arg(library).current_dir(&folder);
        ar
    };
    let members = output(&mut ar("t"))?;
    let objects = Vec::from_iter(members.lines().filter(|it| it.ends_with(".o")));
    output(ar("x").args(&objects))?;
    for path in objects.iter().map(|it| folder.path().join(it)) {
        let bytes = fs::read(&path).map_err(cannot("read the standard library"))?;
        let file = object::File::parse(&*bytes).ok();
        let bitcode = file.and_then(|it| it.section_by_name(".llvmbc")?.data().ok());
        let advice = "this toolchain's standard library has no bitcode; use one from rustup";
        // SAFETY: the library is LLVM.
        unsafe { compile(llvm, bitcode.ok_or_else(|| Failure::new(advice))?, &path) }?;
    }
    output(ar("rs").args(&objects)).map(drop)
}

fn open_llvm(sysroot: &Path) -> Result<Library, Failure> {
    let files = fs::read_dir(sysroot.join("lib")).map_err(cannot("read the sysroot"))?.flatten();
    // A distribution's compiler links to an LLVM elsewhere, whose names the driver then leads to.
    let mut paths = Vec::from_iter(files.map(|it| it.path()).filter(|path| {
        let name = path.file_name().unwrap_or_default().as_bytes();
        name.starts_with(b"libLLVM") || name.starts_with(b"librustc_driver")
    }));
    paths.sort();
    // SAFETY: they are parts of the compiler that the user is about to run.
    let llvm = paths.iter().find_map(|path| unsafe { Library::new(path) }.ok());
    let advice =
        || format!("cannot load LLVM from {}; use a toolchain from rustup", sysroot.display());
    let llvm = llvm.ok_or_else(|| Failure::new(advice()))?;
    let target = if cfg!(target_arch = "aarch64") { "AArch64" } else { "X86" };
    let options = [c"doorbell", c"-force-attribute=sanitize_thread"].map(CStr::as_ptr);
    // SAFETY: these are the functions' signatures, and `options` holds two strings.
    unsafe {
        for part in ["TargetInfo", "Target", "TargetMC", "AsmPrinter", "AsmParser"] {
            call!(llvm, &format!("LLVMInitialize{target}{part}"), ());
        }
        call!(llvm, "LLVMParseCommandLineOptions",
            (2 => c_int, options.as_ptr() => *const Text, ptr::null() => Text));
    }
    Ok(llvm)
}

/// Writes the object file `path`. What LLVM allocates is left to the `exec` that follows.
///
/// # Safety
/// `llvm` must be LLVM, with this machine's target set up.
unsafe fn compile(llvm: &Library, bitcode: &[u8], path: &Path) -> Result<(), Failure> {
    const NO_OPTIMISATION: c_int = 0;
    const POSITION_INDEPENDENT: c_int = 2;
    const DEFAULT_CODE_MODEL: c_int = 0;
    const OBJECT_FILE: c_int = 1;
    let check = |has_failed: bool, action: &str| match has_failed {
        true => Err(Failure::new(format!("LLVM cannot {action} the standard library"))),
        false => Ok(()),
    };
    let path = CString::new(path.as_os_str().as_bytes()).expect("no file's path holds a zero");
    let (mut module, mut target, mut error) = (ptr::null_mut(), ptr::null_mut(), ptr::null());
    // SAFETY: these are the functions' signatures, and each handle is checked before its use.
    unsafe {
        let context = call!(llvm, "LLVMContextCreate", () -> Handle);
        let buffer = call!(llvm, "LLVMCreateMemoryBufferWithMemoryRangeCopy",
            (bitcode.as_ptr() => *const u8, bitcode.len() => usize, c"std".as_ptr() => Text) -> Handle);
        let status = call!(llvm, "LLVMParseBitcodeInContext2",
            (context => Handle, buffer => Handle, &raw mut module => *mut Handle) -> c_int);
        check(status != 0, "read")?;
        export_overflow_switch(llvm, module)?;
        let triple = call!(llvm, "LLVMGetTarget", (module => Handle) -> Text);
        let status = call!(llvm, "LLVMGetTargetFromTriple",
            (triple => Text, &raw mut target => *mut Handle, &raw mut error => *mut Text) -> c_int);
        check(status != 0, "find the target of")?;
        let machine = call!(llvm, "LLVMCreateTargetMachine",
            (target => Handle, triple => Text, c"".as_ptr() => Text, c"".as_ptr() => Text,
             NO_OPTIMISATION => c_int, POSITION_INDEPENDENT => c_int, DEFAULT_CODE_MODEL => c_int) -> Handle);
        let options = call!(llvm, "LLVMCreatePassBuilderOptions", () -> Handle);
        let failure = call!(llvm, "LLVMRunPasses",
            (module => Handle, c"forceattrs,function(tsan)".as_ptr() => Text, machine => Handle,
             options => Handle) -> Handle);
        check(!failure.is_null(), "instrument")?;
        let status = call!(llvm, "LLVMTargetMachineEmitToFile",
            (machine => Handle, module => Handle, path.as_ptr() => Text, OBJECT_FILE => c_int,
             &raw mut error => *mut Text) -> c_int);
        check(status != 0, "compile")
    }
}

/// Lets the hooks turn off std's message for a stack overflow. Each thread takes one lock for that
/// as it starts and ends, which would order all threads, and multiply the schedules. The search is
/// right without this, should std change.
///
/// # Safety
/// `llvm` must be LLVM, and `module` one of its modules.
unsafe fn export_overflow_switch(llvm: &Library, module: Handle) -> Result<(), Failure> {
    const EXTERNAL_LINKAGE: c_int = 0;
    const NAME: &str = "doorbell_std_reports_overflows";
    // SAFETY: these are the functions' signatures, and a name is a C string.
    unsafe {
        let mut global = call!(llvm, "LLVMGetFirstGlobal", (module => Handle) -> Handle);
        while !global.is_null() {
            let name =
                call!(llvm, "LLVMGetValueName2", (global => Handle, &mut 0 => *mut usize) -> Text);
            if CStr::from_ptr(name).to_string_lossy().contains("NEED_ALTSTACK") {
                call!(llvm, "LLVMSetValueName2", (global => Handle, NAME.as_ptr() => *const u8, NAME.len() => usize));
                call!(llvm, "LLVMSetLinkage", (global => Handle, EXTERNAL_LINKAGE => c_int));
            }
            global = call!(llvm, "LLVMGetNextGlobal", (global => Handle) -> Handle);
        }
    }
    Ok(())
}
