//! Bundles and host programs, whole and broken.

use doorbell_code_object::{CodeObject, Error, extract};

const GFX90A: &[u8] = include_bytes!("fixtures/linked.gfx90a.hsaco");
const GENERIC: &[u8] = include_bytes!("fixtures/linked.gfx11-generic.hsaco");
const ZSTD: &[u8] = include_bytes!("fixtures/linked.zstd.bundle");
const BASIC: &[u8] = include_bytes!("../../tests/kernels/basic.gfx90a.hsaco");

fn bundle() -> Vec<u8> {
    let entries: [(&str, &[u8]); 3] = [("host-x", &[]), ("hip-aa", GFX90A), ("hip-bb", GENERIC)];
    let mut bytes = b"__CLANG_OFFLOAD_BUNDLE__\x03\0\0\0\0\0\0\0".to_vec();
    let mut offset = bytes.len() + 3 * (24 + 6);
    for (name, contents) in entries {
        for number in [offset, contents.len(), name.len()] {
            bytes.extend((number as u64).to_le_bytes());
        }
        bytes.extend(name.bytes());
        offset += contents.len();
    }
    [&bytes, GFX90A, GENERIC].concat()
}

/// A zlib bundle in one of the three header versions, which claims to hold `size` bytes.
fn zlib(version: u8, size: u64) -> Vec<u8> {
    let payload = miniz_oxide::deflate::compress_to_vec_zlib(&bundle(), 6);
    let total = |header: usize| ((header + payload.len()) as u64).to_le_bytes();
    let size = size.to_le_bytes();
    let sizes = match version {
        1 => size[..4].to_vec(),
        2 => [&total(24)[..4], &size[..4]].concat(),
        _ => [total(32), size].concat(),
    };
    [b"CCOB", &[version, 0, 0, 0][..], &sizes, &[0; 8], &payload].concat()
}

fn targets(bytes: &[u8]) -> Vec<String> {
    extract(bytes).unwrap().iter().map(|o| o.target().to_string()).collect()
}

#[test]
fn every_form_of_bundle_is_opened() {
    let size = bundle().len() as u64;
    for bytes in [bundle(), ZSTD.to_vec(), zlib(1, size), zlib(2, size), zlib(3, size)] {
        let objects = extract(&bytes).unwrap();
        assert_eq!(objects.iter().map(CodeObject::bytes).collect::<Vec<_>>(), [GFX90A, GENERIC]);
        assert_eq!(CodeObject::parse(&bytes).unwrap_err(), Error::Bundled);
    }
    assert_eq!(targets(GFX90A), ["gfx90a:xnack-"]);
}

#[test]
fn a_host_file_gives_all_it_embeds_and_ignores_stray_magic() {
    let mut host = [0; 64];
    host[..7].copy_from_slice(b"\x7fELF\x02\x01\x01");
    let stray = b"CCOB\0__CLANG_OFFLOAD_BUNDLE__\0\x7fELF\0";
    assert!(targets(&[&host[..], stray].concat()).is_empty());

    let program = [&host[..], stray, &bundle(), &[0; 5], ZSTD, BASIC, stray].concat();
    let pair = ["gfx90a:xnack-", "gfx11-generic"];
    assert_eq!(targets(&program), [&pair[..], &pair, &["gfx90a"]].concat());
    assert_eq!(CodeObject::parse(&program).unwrap_err(), Error::NotAmdgpu);
}

#[test]
fn a_false_decompressed_size_is_refused() {
    let size = bundle().len() as u64;
    for claimed in [0, size - 1, size + 1] {
        assert!(matches!(extract(&zlib(3, claimed)), Err(Error::Compression(_))));
    }
    assert!(matches!(extract(&zlib(3, 1 << 40)), Err(Error::TooLarge { .. })));
}

#[test]
fn a_huge_image_is_refused() {
    let mut bytes = BASIC.to_vec();
    let first_load = (64..).step_by(56).find(|&at| bytes[at..at + 4] == [1, 0, 0, 0]).unwrap();
    bytes[first_load + 40..][..8].copy_from_slice(&(1_u64 << 40).to_le_bytes());
    assert!(matches!(CodeObject::parse(&bytes), Err(Error::TooLarge { what: "loaded image", .. })));
}

#[test]
fn every_truncation_is_an_error() {
    for whole in [GFX90A, &bundle()] {
        for length in 0..whole.len() {
            let error = extract(&whole[..length]).unwrap_err();
            assert!(matches!(error, Error::Truncated(_) | Error::NotElf), "{length}: {error}");
        }
    }
    assert!((0..ZSTD.len()).step_by(7).all(|length| extract(&ZSTD[..length]).is_err()));
}

#[test]
fn damage_anywhere_is_an_error_or_a_consistent_object() {
    let (mut accepted, mut refused) = (0, 0);
    for (whole, step) in [(GFX90A, 1), (BASIC, 29), (ZSTD, 11)] {
        for at in (0..whole.len()).step_by(step) {
            let mut bytes = whole.to_vec();
            bytes[at] ^= [0xff, 0x80, 0x01][at % 3];
            let Ok(objects) = extract(&bytes) else {
                refused += 1;
                continue;
            };
            accepted += 1;
            for object in objects {
                assert!(object.symbols().iter().all(|s| s.offset + s.size <= object.image_size()));
                for kernel in object.kernels() {
                    assert!(
                        kernel.arguments.iter().all(|a| a.offset + a.size <= kernel.kernarg_size)
                    );
                    object.locate(kernel.entry_offset());
                }
                if let Ok(image) = object.link(u64::MAX, &|_| Some(u64::MAX)) {
                    assert_eq!(image.len() as u64, object.image_size());
                }
            }
        }
    }
    assert!(accepted > 100 && refused > 100);
}
