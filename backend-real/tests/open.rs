//! Each way in which ROCr can be missing has its own error.

use doorbell::{Device, ErrorKind};
use doorbell_real::{Library, Origin, Rocr};

#[test]
fn a_path_that_holds_no_library_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let text = folder.path().join("notes é.txt");
    std::fs::write(&text, "not a library").unwrap();
    for path in [text, folder.path().join("absent.so"), folder.path().into()] {
        // SAFETY: none of these is a library, so no code runs.
        let error = unsafe { Library::open(&path) }.unwrap_err();
        assert_eq!((error.kind(), error.location().file()), (ErrorKind::NoLibrary, file!()));
        assert!(error.message().starts_with(path.to_str().unwrap()), "{error}");
    }
}

#[test]
#[ignore = "needs ROCr, and no GPU driver"]
fn rocr_without_a_driver_says_so() {
    let library = Library::search().into_library().unwrap();
    assert!(!library.is_drop_in() && library.path().is_file());
    if std::env::var_os("ROCM_PATH").is_none() {
        assert_eq!(library.origin(), Origin::LoaderPath);
    }
    assert_eq!(Library::search().found.unwrap().origin(), Origin::AlreadyLoaded);
    // A failed start leaves nothing behind, so a second gives the same answer.
    for _ in 0..2 {
        let error = Rocr::open().and_then(|runtime| Device::first(&runtime)).unwrap_err();
        println!("{error}");
        assert_eq!(error.kind(), ErrorKind::NoDriver);
        assert!(error.message().contains(library.path().to_str().unwrap()));
    }
}
