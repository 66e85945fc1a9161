//! Profiles in TOML: a base, and the fields that differ from it.

use super::Profile;
use crate::base::settings::{self, Document, Entry, Parsed};

const VERSION: u64 = 2;

/// Lists each field once, with the function that reads it.
macro_rules! fields {
    ($($read:path: $($field:ident)*;)*) => {
        const KEYS: &[&str] = &["version", "base", $($(stringify!($field),)*)*];

        fn set(profile: &mut Profile, entry: &Entry) -> Parsed<()> {
            // Naming every field makes one that is missing from the list a compile error.
            let Profile { $($($field,)*)* } = profile;
            match entry.key {
                $($(stringify!($field) => *$field = $read(entry)?,)*)*
                _ => {}
            }
            Ok(())
        }
    };
}

fields! {
    text: name product_name;
    target_id: target;
    optional_target: generic_target;
    caches: cache_sizes;
    Entry::size: device_memory host_memory group_memory cache_line_size;
    Entry::number: chip_id asic_revision compute_units simds_per_cu shader_engines shader_arrays
        waves_per_cu wavefront_size clock_mhz firmware sdma_firmware queues_max queue_min_size
        queue_max_size;
    Entry::boolean: apu coherent_host_access fine_device_pool round_up_small_queues large_bar
        virtual_memory peer_access finalizer barrier_value cooperative_queues;
}

/// The profile in `text`, which is called `name` unless it names itself.
pub(super) fn parse(text: &str, name: &str) -> Parsed<Profile> {
    let document = Document::parse(text, VERSION)?;
    let entries = document.entries(KEYS)?;
    let find = |key: &str| entries.iter().find(|entry| entry.key == key);
    let base = find("base").map_or_else(|| Ok(Profile::default()), base)?;
    let mut profile = Profile { name: name.into(), ..base };
    // When version 1 was the newest, every base had a small BAR.
    profile.large_bar &= find("version").map(Entry::number).transpose()? != Some(1_u64);
    for entry in &entries {
        set(&mut profile, entry)?;
    }
    profile.check().map_err(|(key, problem)| match find(key) {
        Some(entry) => entry.problem(problem),
        None => problem,
    })?;
    Ok(profile)
}

fn base(entry: &Entry) -> Parsed<Profile> {
    let name = entry.string()?;
    Profile::built_in(name).ok_or_else(|| {
        entry.problem(settings::unknown("base", name, Profile::BUILT_IN.iter().copied()))
    })
}

fn text(entry: &Entry) -> Parsed<String> {
    Ok(entry.string()?.to_owned())
}

fn target_id(entry: &Entry) -> Parsed<String> {
    let target = entry.string()?.trim().to_ascii_lowercase();
    Ok(target.trim_start_matches("amdgcn-amd-amdhsa--").to_owned())
}

fn optional_target(entry: &Entry) -> Parsed<Option<String>> {
    Ok(Some(target_id(entry)?).filter(|target| !target.is_empty()))
}

fn caches(entry: &Entry) -> Parsed<[u32; 4]> {
    let mut sizes = [0; 4];
    for (level, item) in entry.items().iter().enumerate() {
        *sizes.get_mut(level).ok_or_else(|| entry.expected("at most four sizes"))? = item.size()?;
    }
    Ok(sizes)
}
