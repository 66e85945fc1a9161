//! Images and samplers, through the C API and from a kernel.

use super::*;

const SAMPLE: &[u8] = include_bytes!("../../../tests/kernels/sample.gfx90a.hsaco");
const SIZE: hsa_dim3_t = hsa_dim3_t { x: 3, y: 2, z: 1 };

fn plane(channel_type: u32, channel_order: u32) -> hsa_ext_image_descriptor_t {
    let format = hsa_ext_image_format_t { channel_type, channel_order };
    hsa_ext_image_descriptor_t {
        geometry: HSA_EXT_IMAGE_GEOMETRY_2D,
        width: 3,
        height: 2,
        format,
        ..Default::default()
    }
}

fn create(hsa: &Hsa, descriptor: hsa_ext_image_descriptor_t) -> hsa_ext_image_t {
    let info = get!(hsa_ext_image_data_get_info(hsa.gpu, &descriptor, HSA_ACCESS_PERMISSION_RW) -> hsa_ext_image_data_info_t);
    assert_eq!((info.size, info.alignment), (512, 256));
    get!(hsa_ext_image_create(hsa.gpu, &descriptor, hsa.allocate(hsa.gpu, info.size), HSA_ACCESS_PERMISSION_RW) -> hsa_ext_image_t)
}

#[test]
fn texels_are_cleared_imported_copied_and_exported() {
    let hsa = Hsa::start();
    let [one, other] = [0; 2].map(|_| {
        create(&hsa, plane(HSA_EXT_IMAGE_CHANNEL_TYPE_UNORM_INT8, HSA_EXT_IMAGE_CHANNEL_ORDER_BGRA))
    });
    let whole = hsa_ext_image_region_t { offset: hsa_dim3_t::default(), range: SIZE };
    ok!(hsa_ext_image_clear(hsa.gpu, other, [1.0_f32, 0.0, 0.2, 0.0].as_ptr().cast(), &whole));
    ok!(hsa_ext_image_import(
        hsa.gpu,
        [1_u32, 2, 3, 0, 4, 5, 6].as_ptr().cast(),
        16,
        0,
        one,
        &whole
    ));
    let [from, to, range] = [(1, 1), (0, 0), (2, 1)].map(|(x, y)| hsa_dim3_t { x, y, z: 0 });
    ok!(hsa_ext_image_copy(hsa.gpu, one, &from, other, &to, &range));
    let mut texels = [0_u32; 6];
    ok!(hsa_ext_image_export(hsa.gpu, other, texels.as_mut_ptr().cast(), 0, 0, &whole));
    assert_eq!(texels, [5, 6, 0xFF_0033, 0xFF_0033, 0xFF_0033, 0xFF_0033]);

    let outside = call!(hsa_ext_image_copy(hsa.gpu, one, &from, other, &to, &SIZE));
    ok!(hsa_ext_image_destroy(hsa.gpu, one));
    assert_eq!(
        [outside, call!(hsa_ext_image_destroy(hsa.gpu, one))],
        [HSA_STATUS_ERROR_INVALID_ARGUMENT; 2]
    );
}

#[test]
fn a_kernel_samples_with_each_edge_and_filter() {
    let hsa = Hsa::start();
    let image =
        create(&hsa, plane(HSA_EXT_IMAGE_CHANNEL_TYPE_FLOAT, HSA_EXT_IMAGE_CHANNEL_ORDER_R));
    let whole = hsa_ext_image_region_t { offset: hsa_dim3_t::default(), range: SIZE };
    ok!(hsa_ext_image_import(
        hsa.gpu,
        [1.0_f32, 2.0, 4.0, 8.0, 16.0, 32.0].as_ptr().cast(),
        0,
        0,
        image,
        &whole
    ));
    let symbol = hsa.symbol(hsa.load_from(SAMPLE), c"sample.kd");
    let kernel = get!(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT) -> u64);
    let queue = hsa.queue(None, null_mut());
    for (address_mode, filter_mode, [x, y], expected) in [
        (HSA_EXT_SAMPLER_ADDRESSING_MODE_CLAMP_TO_EDGE, 0, [7.0, 1.5], 32.0),
        (HSA_EXT_SAMPLER_ADDRESSING_MODE_CLAMP_TO_BORDER, 0, [3.0, 0.5], 0.0),
        (HSA_EXT_SAMPLER_ADDRESSING_MODE_REPEAT, 0, [-0.5, 0.5], 4.0),
        (HSA_EXT_SAMPLER_ADDRESSING_MODE_MIRRORED_REPEAT, 0, [4.5, 0.5], 2.0),
        (HSA_EXT_SAMPLER_ADDRESSING_MODE_CLAMP_TO_EDGE, 1, [1.0, 1.0], 6.75),
        (HSA_EXT_SAMPLER_ADDRESSING_MODE_CLAMP_TO_BORDER, 1, [3.25, 0.5], 1.0),
    ] {
        let modes = hsa_ext_sampler_descriptor_t { coordinate_mode: 1, filter_mode, address_mode };
        let sampler = get!(hsa_ext_sampler_create(hsa.gpu, &modes) -> hsa_ext_sampler_t);
        let (out, arguments, done) =
            (hsa.allocate(hsa.gpu, 4), hsa.allocate(hsa.cpu, 512), signal(1));
        let place = u64::from(f32::to_bits(x / 3.0)) | u64::from(f32::to_bits(y / 2.0)) << 32;
        write(arguments, &[out as u64, image.handle, sampler.handle, place]);
        dispatch(queue, kernel, arguments, done);
        wait(done);
        assert_eq!(read::<f32, 1>(out), [expected], "at {x}, {y}");
        ok!(hsa_ext_sampler_destroy(hsa.gpu, sampler));
    }
}

#[test]
fn what_no_image_can_be_is_refused_by_its_cause() {
    let hsa = Hsa::start();
    let good = plane(HSA_EXT_IMAGE_CHANNEL_TYPE_FLOAT, HSA_EXT_IMAGE_CHANNEL_ORDER_R);
    let three_channels = plane(HSA_EXT_IMAGE_CHANNEL_TYPE_FLOAT, HSA_EXT_IMAGE_CHANNEL_ORDER_RGB);
    let statuses =
        [(three_channels, 0), (hsa_ext_image_descriptor_t { width: 16385, ..good }, 0), (good, 12)]
            .map(|(descriptor, pitch)| {
                call!(hsa_ext_image_data_get_info_with_layout(
                    hsa.gpu,
                    &descriptor,
                    3,
                    1,
                    pitch,
                    0,
                    &mut Default::default()
                ))
            });
    let causes = [
        HSA_EXT_STATUS_ERROR_IMAGE_FORMAT_UNSUPPORTED,
        HSA_EXT_STATUS_ERROR_IMAGE_SIZE_UNSUPPORTED,
        HSA_EXT_STATUS_ERROR_IMAGE_PITCH_UNSUPPORTED,
    ];
    assert_eq!(statuses, causes);
}

/// HIP gives pitched memory a pitch only if the extension is there.
#[test]
fn a_gpu_with_no_images_has_the_extension_and_limits_of_zero() {
    launch_client(&["--device", "gfx942"], "", |_| {
        let hsa = Hsa::start();
        assert!(get!(hsa_agent_extension_supported(HSA_EXTENSION_IMAGES, hsa.gpu, 1, 0) -> bool));
        assert_eq!(
            get!(hsa_agent_get_info(hsa.gpu, HSA_EXT_AGENT_INFO_MAX_IMAGE_RORW_HANDLES) -> u32),
            0
        );
    })
    .expect(0, &["no findings"]);
}
