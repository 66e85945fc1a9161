//! The survey for people: every measurement, and then a matrix for each direction.

use super::{Measurement, Survey};

pub(super) fn lines(survey: &Survey, backend: &str) -> Vec<String> {
    let mut lines = vec![
        format!("Backend: {backend}"),
        format!("Rates in GB/s, timed on the host, over {} repeats", survey.repeats),
        String::new(),
        "From  Way  To        Size      Mean    Median   Std dev".into(),
    ];
    lines.extend(survey.copies.iter().map(row));
    lines.extend([String::new(), "Pools".into()]);
    lines.extend(survey.pools.iter().map(|pool| {
        format!("{:>4}  {} ({}), {}", pool.id.0, pool.agent, pool.agent_name, pool.kind)
    }));
    lines.extend(matrix(survey, false));
    lines.extend(matrix(survey, true));
    lines.push(String::new());
    lines.push(match survey.copies.iter().filter(|copy| !copy.valid).count() {
        0 => "All data arrived intact.".into(),
        wrong => format!("error: {wrong} of the measurements delivered wrong data"),
    });
    if survey.simulated {
        lines.push("The GPU is simulated: these rates are the host's, not a GPU's.".into());
    }
    lines
}

fn row(copy: &Measurement) -> String {
    let rate = &copy.gigabytes_per_second;
    format!(
        "{:>4}  {:>3} {:>3}  {:>10}{:>10.2}{:>10.2}{:>10.2}  {}",
        copy.from.0,
        if copy.two_way { "<->" } else { "->" },
        copy.to.0,
        copy.bytes,
        rate.mean,
        rate.median,
        rate.standard_deviation,
        if copy.valid { "" } else { "WRONG DATA" },
    )
}

/// Medians at the largest size, with `-` where no copy was made.
fn matrix(survey: &Survey, two_way: bool) -> Vec<String> {
    let copies = || survey.copies.iter().filter(move |copy| copy.two_way == two_way);
    let Some(size) = copies().map(|copy| copy.bytes).max() else { return Vec::new() };
    let largest: Vec<_> = copies().filter(|copy| copy.bytes == size).collect();
    let cell = |from, to| {
        let links = |it: &&&Measurement| {
            (it.from, it.to) == (from, to) || two_way && (it.to, it.from) == (from, to)
        };
        match largest.iter().find(links) {
            Some(copy) => format!("{:>9.2}", copy.gigabytes_per_second.median),
            None => format!("{:>9}", "-"),
        }
    };
    let ids = || survey.pools.iter().map(|pool| pool.id);
    let heading = match two_way {
        false => format!("One-way median at {size}, from row to column"),
        true => format!("Two-way median at {size}, both directions together"),
    };
    let columns: String = ids().map(|id| format!("{:>9}", id.0)).collect();
    let rows = ids()
        .map(|from| format!("{:>4}{}", from.0, ids().map(|to| cell(from, to)).collect::<String>()));
    [String::new(), heading, format!("    {columns}")].into_iter().chain(rows).collect()
}
