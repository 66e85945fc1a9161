//! Device profiles: the built-in ones, and files as people save them.

use std::fs;
use std::path::Path;

use doorbell_sim::Profile;

const SAMPLE: &str = include_str!("formats/profile.v1.toml");

fn complaint(text: &str) -> String {
    Profile::from_toml(text).unwrap_err().message().to_owned()
}

#[test]
fn built_in_profiles_are_valid_and_carry_their_products_values() {
    let expected = [
        ("gfx90a", "gfx90a", 4, 16 << 20),
        ("gfx942", "gfx942", 4, 16 << 20),
        ("mi210", "gfx90a", 104, 67_092_480),
        ("mi250x", "gfx90a", 110, 67_092_480),
        ("mi300x", "gfx942", 304, 201_310_208),
        ("mi300a", "gfx942", 228, 134_217_728),
        ("mi350x", "gfx950", 256, 288 << 20),
        ("rx7900xtx", "gfx1100", 96, 25_149_440),
        ("rx9070xt", "gfx1201", 64, 16_695_296),
    ];
    let is_product = |name: &&&str| !name.starts_with("gfx");
    let products = Profile::BUILT_IN.iter().filter(is_product);
    assert!(products.eq(expected[2..].iter().map(|row| &row.0)));
    for row @ (name, ..) in expected {
        let it = Profile::load(name.to_uppercase()).unwrap();
        it.validate().unwrap();
        assert_eq!((&*it.name, it.processor(), it.compute_units, it.device_memory >> 10), row);
        assert_eq!(it.apu, name == "mi300a");
        assert_eq!(it.large_bar, name.starts_with("mi"));
    }
    assert_eq!(Profile::built_in("gfx90a"), Some(Profile::default()));
}

#[test]
fn a_version_1_file_sets_every_field() {
    let profile = serde_json::to_value(Profile::from_toml(SAMPLE).unwrap()).unwrap();
    let mut written = serde_json::to_value(SAMPLE.parse::<toml::Table>().unwrap()).unwrap();
    written["cache_sizes"] = serde_json::json!([32 << 10, 4 << 20, 1024, 0]);
    (written["device_memory"], written["group_memory"]) = ((3 << 29).into(), (32 << 10).into());
    written.as_object_mut().unwrap().retain(|key, _| key != "version" && key != "base");
    assert_eq!(profile, written);
}

#[test]
fn a_version_1_file_keeps_the_small_bar_that_its_base_had() {
    let has_large_bar = |text: &str| Profile::from_toml(text).unwrap().large_bar;
    assert!(!has_large_bar("version = 1\nbase = 'mi300x'"));
    assert!(has_large_bar("version = 1\nbase = 'mi300x'\nlarge_bar = true"));
    assert!(has_large_bar("version = 2\nbase = 'mi300x'"));
    assert!(!has_large_bar("version = 2\nbase = 'mi300x'\nlarge_bar = false"));
}

#[test]
fn the_example_profiles_open_and_take_their_files_names() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("profiles");
    let constrained = Profile::load(folder.join("constrained.toml")).unwrap();
    assert_eq!((&*constrained.name, constrained.chip_id), ("constrained", 0x740f));
    assert!(Profile::load(folder.join("large-bar.toml")).unwrap().large_bar);
}

#[test]
fn the_way_a_file_was_saved_makes_no_difference() {
    let marked = format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"));
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
    let shouted = SAMPLE
        .replace("compute_units", "Compute-Units")
        .replace("version", "VERSION")
        .replace("mi300x", " MI300X ")
        .replace("gfx942:sramecc", "GFX942:SRAMECC")
        .replace("1.5 GiB", "1536mib");
    let files: [Vec<u8>; 4] = [
        marked.clone().into(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        shouted.into(),
    ];
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("mon périphérique: 1.toml");
    for bytes in files {
        fs::write(&path, bytes).unwrap();
        assert_eq!(Profile::load(&path).unwrap(), Profile::from_toml(SAMPLE).unwrap());
    }
    for unit in [u16::to_le_bytes, u16::to_be_bytes] {
        fs::write(&path, utf16(SAMPLE, unit)).unwrap();
        let error = Profile::load(&path).unwrap_err().to_string();
        assert!(error.contains("UTF-16 with no byte-order mark"), "{error}");
    }
}

#[test]
fn a_size_means_the_same_however_it_is_spelt() {
    let sizes = ["1.5 GiB", " 1_536\u{a0}MIB ", "+1572864kib", "1610612736", "1610612736.9 B"];
    for size in sizes {
        let profile = Profile::from_toml(&format!("version = 1\ndevice_memory = '{size}'"));
        assert_eq!(profile.unwrap().device_memory, 3 << 29, "{size}");
    }
}

#[test]
fn every_processor_that_the_emulator_runs_has_a_small_profile() {
    let mut small: Vec<_> =
        Profile::BUILT_IN.iter().filter(|it| it.starts_with("gfx")).copied().collect();
    let mut emulated = doorbell_isa::Target::ALL.map(|target| target.name());
    small.sort();
    emulated.sort();
    assert_eq!(small, emulated);
    for name in small {
        let it = Profile::load(name).unwrap();
        it.validate().unwrap();
        let lanes = if name.starts_with("gfx9") { 64 } else { 32 };
        assert_eq!(
            (&*it.name, it.processor(), it.compute_units, it.wavefront_size),
            (name, name, 4, lanes)
        );
    }
}

#[test]
fn a_gpu_lists_one_isa_as_hip_requires_unless_it_is_given_another() {
    let isas = |text: &str| {
        let profile = Profile::from_toml(&format!("version = 1\n{text}")).unwrap();
        let sim = doorbell_sim::Sim::builder().device(profile).build().unwrap();
        doorbell::discovery::first_gpu(&sim).unwrap().isas.len()
    };
    for name in Profile::BUILT_IN {
        assert_eq!(isas(&format!("base = '{name}'")), 1, "{name}");
    }
    assert_eq!(isas("base = 'gfx942'\ngeneric_target = 'gfx9-4-generic'"), 2);
}

#[test]
fn each_mistake_is_named_with_its_line() {
    for (line, expected) in [
        ("compute_unit = 8", "`compute_unit`; the nearest valid name is `compute_units`"),
        ("base = 'mi211'", "the nearest valid name is `mi210`"),
        ("compute_units = 0", "from 1 to 1024, not 0"),
        ("compute_units = -1", "negative or too large"),
        ("compute_units = '8'", "a whole number"),
        ("queue_max_size = 100", "a power of two"),
        ("device_memory = '16 GB'", "KiB, MiB, GiB or TiB"),
        ("device_memory = '99999999999999 TiB'", "a number of bytes"),
        ("cache_sizes = [1, 2, 3, 4, 5]", "at most four"),
        ("large_bar = 'yes'", "true or false"),
        ("target = 'sm_90'", "gfx90a:sramecc+:xnack-"),
        ("product_name = \"a\\u001bb\"", "no control characters"),
        ("VERSION = 1", "set twice"),
        ("name = ", "quoted"),
        ("name = “mine”", "curly quotes"),
        ("apu =\u{a0}true", "no-break"),
    ] {
        let message = complaint(&format!("version = 1\n\n{line}\n"));
        assert!(message.starts_with("line 3: ") && message.contains(expected), "{line}: {message}");
    }
}

#[test]
fn a_newer_or_missing_version_is_refused_before_any_key() {
    assert!(complaint("new_key = 1\nversion = 3").contains("version 3 is newer"));
    assert!(complaint("").contains("`version = 2`"));
}

#[test]
fn unknown_names_and_unreadable_files_are_told_apart() {
    let load = |name: &Path| Profile::load(name).unwrap_err().message().to_owned();
    assert!(load("mi300".as_ref()).contains("the nearest valid name is `mi300"));
    assert!(load("absent.toml".as_ref()).starts_with("absent.toml: No such file"));
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, b"version = 1\nname = '\xe9'").unwrap();
    assert!(load(file.path()).contains("line 2: the text is not UTF-8"));
    file.as_file().set_len(1 << 32).unwrap();
    assert!(load(file.path()).contains("limit of 1 MiB"));
}
