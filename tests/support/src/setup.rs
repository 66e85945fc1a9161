//! What a scenario asks of whichever backend runs it.

/// The simulated device, and what the run must find.
#[derive(Clone, Copy)]
pub struct Setup {
    /// Lines of a profile file.
    pub profile: &'static str,
    pub gpus: u32,
    pub inject: Option<&'static str>,
    /// Each finding's name, and part of its text. There must be no others.
    pub findings: &'static [(&'static str, &'static str)],
    /// The name of a warning that may come as well, or not.
    pub may_warn: Option<&'static str>,
}

impl Default for Setup {
    fn default() -> Self {
        Self { profile: "", gpus: 1, inject: None, findings: &[], may_warn: None }
    }
}

impl Setup {
    pub fn profile_file(&self) -> tempfile::NamedTempFile {
        let file = tempfile::NamedTempFile::with_suffix(".toml").unwrap();
        std::fs::write(&file, format!("version = 1\n{}", self.profile)).unwrap();
        file
    }

    /// Checks findings that were printed as they are on stderr.
    pub fn check_findings(&self, printed: &str) {
        let starts = |line: &&str| line.starts_with("error[") || line.starts_with("warning[");
        let mut titles: Vec<_> = printed.lines().filter(starts).collect();
        titles.retain(|title| {
            self.may_warn.is_none_or(|it| !title.starts_with(&format!("warning[{it}]")))
        });
        assert_eq!(titles.len(), self.findings.len(), "{printed}");
        for (title, (name, part)) in titles.iter().zip(self.findings) {
            assert!(title.contains(&format!("[{name}]")) && printed.contains(part), "{printed}");
        }
    }
}
