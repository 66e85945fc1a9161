//! Puts the plug-in where pytest finds it by itself.

use std::path::Path;
use std::{fs, io};

const FILES: [(&str, &str); 3] = [
    ("doorbell_pytest.py", include_str!("doorbell_pytest.py")),
    (
        "doorbell_pytest-1.dist-info/METADATA",
        "Metadata-Version: 2.1\nName: doorbell-pytest\nVersion: 1\n",
    ),
    ("doorbell_pytest-1.dist-info/entry_points.txt", "[pytest11]\ndoorbell = doorbell_pytest\n"),
];

/// Makes a folder for `PYTHONPATH`.
pub(super) fn write_plug_in(folder: &Path) -> io::Result<()> {
    FILES.iter().try_for_each(|(name, text)| {
        let path = folder.join(name);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(path, text)
    })
}
