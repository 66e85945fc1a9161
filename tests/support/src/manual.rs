//! Holds the manual's samples to real code and real output.

/// The page's code blocks that are marked as being in `language`.
pub fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = page.split("```").skip(1).step_by(2);
    let blocks =
        Vec::from_iter(fenced.filter_map(|it| it.strip_prefix(language)?.strip_prefix('\n')));
    assert!(!blocks.is_empty(), "the page has no `{language}` block");
    blocks
}

/// Each line of those blocks must be one of `real`'s, in the same order, apart from `...` and commands.
#[track_caller]
pub fn assert_blocks_are_from(page: &str, language: &str, real: &str) {
    for block in blocks(page, language) {
        let mut lines = real.lines().map(str::trim);
        for line in block.lines().map(str::trim) {
            let is_left_out = line.is_empty() || line == "..." || line.starts_with("$ ");
            assert!(is_left_out || lines.any(|it| it == line), "`{line}` is not from:\n{real}");
        }
    }
}
