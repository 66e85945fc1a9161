//! A generated family of locks, flags and reductions, whose verdicts follow from how each is built.

use std::fmt::Write;

use doorbell_isa::{FindingKind, Launch, Level};

use crate::builds::{Build, each};
use crate::gpu::Gpu;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Pattern {
    SwapLock,
    CompareLock,
    /// An atomic store that an atomic load waits for.
    Flag,
    /// An atomic add that an atomic `or` of zero waits for.
    Counter,
    /// The last to arrive sums what all have written.
    Reduction,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Scope {
    Group,
    Agent,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fence {
    Missing,
    Group,
    Agent,
    System,
    /// Of agent scope, but on the wrong side of the atomic.
    Misplaced,
}

#[derive(Clone, Copy, Debug)]
struct Kernel {
    pattern: Pattern,
    /// What the parties have in common: two waves share a group, and four groups the agent.
    parties: Scope,
    atomics: Scope,
    release: Fence,
    acquire: Fence,
}

fn family() -> Vec<Kernel> {
    use {Fence::*, Pattern::*};
    let (scopes, fences) =
        ([Scope::Group, Scope::Agent], [Missing, Group, Agent, System, Misplaced]);
    let mut all = Vec::new();
    for pattern in [SwapLock, CompareLock, Flag, Counter, Reduction] {
        for (parties, atomics) in scopes.into_iter().flat_map(|a| scopes.map(|b| (a, b))) {
            for (release, acquire) in fences.into_iter().flat_map(|a| fences.map(|b| (a, b))) {
                all.push(Kernel { pattern, parties, atomics, release, acquire });
            }
        }
    }
    all
}

impl Fence {
    fn reaches(self, parties: Scope) -> bool {
        matches!(self, Self::Agent | Self::System) || self == Self::Group && parties == Scope::Group
    }

    /// Its code in the right place, and in the wrong one.
    fn code(self, kind: &str) -> [String; 2] {
        let fence = |scope| format!("{kind}(\"{scope}\");");
        match self {
            Self::Missing => Default::default(),
            Self::Group => [fence("workgroup"), String::new()],
            Self::Agent => [fence("agent"), String::new()],
            Self::System => [fence(""), String::new()],
            Self::Misplaced => [String::new(), fence("agent")],
        }
    }
}

impl Kernel {
    fn source(self, name: &str) -> String {
        let ([release, late], [acquire, early]) =
            (self.release.code("RELEASE"), self.acquire.code("ACQUIRE"));
        let order =
            if self.atomics == Scope::Group { "RELAXED, WORKGROUP" } else { "RELAXED, AGENT" };
        let (takes_part, party, last) = match self.parties {
            Scope::Group => ("GROUP == 0 && ITEM % 64 == 0", "ITEM / 64", 1),
            Scope::Agent => ("ITEM == 0", "GROUP", 3),
        };
        let lock = |take: &str| {
            format!(
                "{early} while ({take}) PAUSE; {acquire} *data += 1; {release} STORE(flag, 0, {order}); {late}"
            )
        };
        let flag = |set: &str, look: &str| {
            format!(
                "if (party == {last}) {{ *data = 5; {release} {set}; {late} }}
                 if (party == 0) {{ {early} while (!{look}) PAUSE; {acquire} out[512] = *data; }}"
            )
        };
        let body = match self.pattern {
            Pattern::SwapLock => lock(&format!("SWAP(flag, 1, {order})")),
            Pattern::CompareLock => lock(&format!("!CLAIM(flag, {order})")),
            Pattern::Flag => flag(&format!("STORE(flag, 1, {order})"), &format!("LOAD(flag, {order})")),
            Pattern::Counter => flag(&format!("ADD(flag, 1, {order})"), &format!("ADD(flag, OPAQUE(0), {order})")),
            Pattern::Reduction => format!(
                "{early} data[party] = 5; {release} uint ticket = ADD(flag, 1, {order}); {late}
                 if (ticket == {last}) {{ {acquire} out[512] = data[0] + data[1] + data[2] + data[3]; }}"
            ),
        };
        format!(
            "__kernel void {name}(__global uint *out) {{
                 __global uint *data = out + OPAQUE(0), *flag = out + 1000; uint party = {party};
                 if ({takes_part}) {{ {body} }}
             }}"
        )
    }

    /// What the language says.
    fn is_legal(self) -> bool {
        (self.atomics == Scope::Agent || self.parties == Scope::Group)
            && self.release.reaches(self.parties)
            && self.acquire.reaches(self.parties)
    }

    /// The least that must be reported. A mistake whose machine code is right cannot be seen.
    fn due(self, build: Build) -> Level {
        let generation = build.generation();
        let has_several_l2 = ["gfx942", "gfx950"].contains(&build.processor);
        // An RDNA work-group spans two compute units, so it needs fences within itself.
        let needs_fences = self.parties == Scope::Agent || generation >= 10;
        let is_released = self.release.reaches(self.parties)
            || self.release == Fence::Group && generation >= 10
            // Unoptimised code waits for its stack all the time, and gfx9 counts stores with loads.
            || !build.optimised && generation == 9 && !has_several_l2;
        let shows_scope = match self.pattern {
            _ if generation == 12 => true,
            Pattern::Flag => generation != 11,
            Pattern::SwapLock | Pattern::CompareLock => has_several_l2,
            Pattern::Counter | Pattern::Reduction => false,
        };
        if self.parties == Scope::Agent && self.atomics == Scope::Group && shows_scope {
            return Level::Error;
        }
        match self.acquire {
            _ if !needs_fences => Level::Quiet,
            _ if !is_released => Level::Error,
            fence if fence.reaches(self.parties) => Level::Quiet,
            Fence::Misplaced => Level::Warning,
            _ => Level::Error,
        }
    }
}

fn judge_the_family(build: Build) {
    let family = family();
    let mut source = format!(
        r#"#include "{}/tests/kernels/common.h"
           #define PAUSE __builtin_amdgcn_s_sleep(1)
           #define CLAIM(p, order, scope) ({{ uint open = 0; \
               __scoped_atomic_compare_exchange_n(p, &open, 1, 0, __ATOMIC_##order, __ATOMIC_##order, scope); }})
        "#,
        env!("CARGO_MANIFEST_DIR")
    );
    for (index, kernel) in family.iter().enumerate() {
        writeln!(source, "{}", kernel.source(&format!("k{index}"))).unwrap();
    }
    let gpu = Gpu::default();
    let flags = ["-x", "cl", "-cl-std=CL2.0", "-mllvm", "-amdgpu-internalize-symbols"];
    let (module, out) = (gpu.load(&build.compile(&flags, &source)), gpu.upload(&[0u32; 1024]));
    let (mut wrong, mut found) = (Vec::new(), 0);
    for (index, kernel) in family.iter().enumerate() {
        let launch = gpu.launch(&module, &format!("k{index}"), 512, 128, &[out]);
        let levels = [0, 1, 2].map(|seed| {
            gpu.write(out, &[0u32; 1024]);
            let outcome = gpu.run(&module, Launch { seed, ..launch.clone() });
            assert_eq!(outcome.fault, None);
            assert!(outcome.findings.iter().all(|it| it.kind == FindingKind::GlobalRace));
            outcome.findings.iter().map(|it| it.level).max().unwrap_or(Level::Quiet)
        });
        let is_right = |&level: &Level| match kernel.is_legal() {
            true => level == Level::Quiet,
            false => level >= kernel.due(build),
        };
        found += usize::from(levels[0] != Level::Quiet);
        if !levels.iter().all(is_right) {
            wrong.push(format!("{kernel:?}: {levels:?}"));
        }
    }
    let legal = family.iter().filter(|kernel| kernel.is_legal()).count();
    println!(
        "{build}: {legal} legal kernels, and {found} of {} others reported",
        family.len() - legal
    );
    assert!(wrong.is_empty(), "{} on {build}:\n{}", wrong.len(), wrong.join("\n"));
}

#[test]
#[ignore = "needs clang-22 and lld-22"]
fn legal_hand_offs_are_quiet_and_the_others_reported_where_the_code_shows_them() {
    each(Build::all(), judge_the_family);
}
