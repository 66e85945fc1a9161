//! Images and samplers. A handle is the address of a descriptor, which kernels and HIP read.

use doorbell_isa::{Edge, Image, Number, Sampler, Shape, Target, TexelFormat};

use super::image_copy::*;
use super::memory::hsa_memory_free;
use super::prelude::*;

type Descriptor = hsa_ext_image_descriptor_t;

const MAX_EXTENT: u32 = 16384;
const MAX_DEPTH: u32 = 8192;
const MAX_BUFFER_TEXELS: u32 = u32::MAX;

const NO_FORMAT: Refusal = Refusal(HSA_EXT_STATUS_ERROR_IMAGE_FORMAT_UNSUPPORTED);
const NO_SIZE: Refusal = Refusal(HSA_EXT_STATUS_ERROR_IMAGE_SIZE_UNSUPPORTED);
const NO_PITCH: Refusal = Refusal(HSA_EXT_STATUS_ERROR_IMAGE_PITCH_UNSUPPORTED);

/// The agent's instruction set, if that has images.
fn target(runtime: &Runtime, agent: AgentId) -> Option<Target> {
    Target::from_name(&runtime.machine.state.topology.profile().target)
        .filter(|it| it.has_images() && agent != CPU)
}

pub(super) fn limit(
    runtime: &Runtime,
    agent: AgentId,
    attribute: hsa_agent_info_t,
    value: &Answer,
) -> Result {
    let numbers: &[u32] = match attribute {
        HSA_EXT_AGENT_INFO_IMAGE_1D_MAX_ELEMENTS | HSA_EXT_AGENT_INFO_IMAGE_1DA_MAX_ELEMENTS => {
            &[MAX_EXTENT]
        }
        HSA_EXT_AGENT_INFO_IMAGE_1DB_MAX_ELEMENTS => &[MAX_BUFFER_TEXELS],
        HSA_EXT_AGENT_INFO_IMAGE_2D_MAX_ELEMENTS
            ..=HSA_EXT_AGENT_INFO_IMAGE_2DADEPTH_MAX_ELEMENTS => &[MAX_EXTENT; 2],
        HSA_EXT_AGENT_INFO_IMAGE_3D_MAX_ELEMENTS => &[MAX_EXTENT, MAX_EXTENT, MAX_DEPTH],
        HSA_EXT_AGENT_INFO_IMAGE_ARRAY_MAX_LAYERS => &[MAX_DEPTH],
        HSA_EXT_AGENT_INFO_MAX_IMAGE_RD_HANDLES => &[128],
        HSA_EXT_AGENT_INFO_MAX_IMAGE_RORW_HANDLES => &[64],
        HSA_EXT_AGENT_INFO_MAX_SAMPLER_HANDLERS => &[16],
        HSA_EXT_AGENT_INFO_IMAGE_LINEAR_ROW_PITCH_ALIGNMENT => &[Image::ALIGNMENT],
        _ => return Err(unknown_attribute("an agent", attribute)),
    };
    // ROCr writes these as 32-bit numbers, whatever the header says.
    let has_images = u32::from(target(runtime, agent).is_some());
    value.as_out().set_all(&Vec::from_iter(numbers.iter().map(|it| it * has_images)))
}

pub(crate) fn hsa_amd_image_get_info_max_dim(
    _: Call,
    agent: hsa_agent_t,
    attribute: hsa_agent_info_t,
    value: Answer,
) -> Result {
    let runtime = started()?;
    limit(&runtime, runtime.agent(agent)?, attribute, &value)
}

/// How texels are stored, and what each channel shows of them.
fn texels(format: hsa_ext_image_format_t) -> Option<(TexelFormat, u32)> {
    let (bits, number) = match format.channel_type {
        HSA_EXT_IMAGE_CHANNEL_TYPE_SNORM_INT8 => (8, Number::Normalised { signed: true }),
        HSA_EXT_IMAGE_CHANNEL_TYPE_SNORM_INT16 => (16, Number::Normalised { signed: true }),
        HSA_EXT_IMAGE_CHANNEL_TYPE_UNORM_INT8 => (8, Number::Normalised { signed: false }),
        HSA_EXT_IMAGE_CHANNEL_TYPE_UNORM_INT16 => (16, Number::Normalised { signed: false }),
        kind @ HSA_EXT_IMAGE_CHANNEL_TYPE_SIGNED_INT8
            ..=HSA_EXT_IMAGE_CHANNEL_TYPE_UNSIGNED_INT32 => {
            let place = kind - HSA_EXT_IMAGE_CHANNEL_TYPE_SIGNED_INT8;
            (8 << (place % 3), Number::Integer { signed: place < 3 })
        }
        HSA_EXT_IMAGE_CHANNEL_TYPE_HALF_FLOAT => (16, Number::Float),
        HSA_EXT_IMAGE_CHANNEL_TYPE_FLOAT => (32, Number::Float),
        _ => return None,
    };
    // The digits are alpha, blue, green and red.
    let (components, selects) = match format.channel_order {
        HSA_EXT_IMAGE_CHANNEL_ORDER_A => (1, 0o4000),
        HSA_EXT_IMAGE_CHANNEL_ORDER_R | HSA_EXT_IMAGE_CHANNEL_ORDER_DEPTH => (1, 0o1004),
        HSA_EXT_IMAGE_CHANNEL_ORDER_INTENSITY => (1, 0o4444),
        HSA_EXT_IMAGE_CHANNEL_ORDER_LUMINANCE => (1, 0o1444),
        HSA_EXT_IMAGE_CHANNEL_ORDER_RG => (2, 0o1054),
        HSA_EXT_IMAGE_CHANNEL_ORDER_RA => (2, 0o5004),
        HSA_EXT_IMAGE_CHANNEL_ORDER_RGBA => (4, 0o7654),
        HSA_EXT_IMAGE_CHANNEL_ORDER_BGRA => (4, 0o7456),
        HSA_EXT_IMAGE_CHANNEL_ORDER_ARGB => (4, 0o4765),
        HSA_EXT_IMAGE_CHANNEL_ORDER_ABGR => (4, 0o4567),
        _ => return None,
    };
    Some((TexelFormat::new(components, bits, number)?, selects))
}

pub(crate) fn hsa_ext_image_get_capability(
    _: Call,
    agent: hsa_agent_t,
    geometry: hsa_ext_image_geometry_t,
    format: In<hsa_ext_image_format_t>,
    mask: Out<u32>,
) -> Result {
    let runtime = started()?;
    let has_images = target(&runtime, runtime.agent(agent)?).is_some();
    require(geometry <= HSA_EXT_IMAGE_GEOMETRY_2DADEPTH)?;
    let all = HSA_EXT_IMAGE_CAPABILITY_READ_ONLY
        | HSA_EXT_IMAGE_CAPABILITY_WRITE_ONLY
        | HSA_EXT_IMAGE_CAPABILITY_READ_WRITE
        | HSA_EXT_IMAGE_CAPABILITY_ACCESS_INVARIANT_DATA_LAYOUT;
    mask.set(if texels(format.get()?).is_some() && has_images {
        all
    } else {
        HSA_EXT_IMAGE_CAPABILITY_NOT_SUPPORTED
    })
}

pub(crate) fn hsa_ext_image_get_capability_with_layout(
    call: Call,
    agent: hsa_agent_t,
    geometry: hsa_ext_image_geometry_t,
    format: In<hsa_ext_image_format_t>,
    layout: hsa_ext_image_data_layout_t,
    mask: Out<u32>,
) -> Result {
    started()?;
    require(layout == HSA_EXT_IMAGE_DATA_LAYOUT_LINEAR)?;
    hsa_ext_image_get_capability(call, agent, geometry, format, mask)
}

/// An image that has no memory yet.
struct Plan {
    image: Image,
    descriptor: Descriptor,
    target: Target,
}

impl Plan {
    /// A pitch of 0, for rows or for slices, is the least that will do.
    fn new(
        call: Call,
        agent: hsa_agent_t,
        descriptor: Descriptor,
        access: hsa_access_permission_t,
        pitches: [usize; 2],
    ) -> Result<Self> {
        let runtime = started()?;
        let target = target(&runtime, runtime.agent(agent)?);
        require((HSA_ACCESS_PERMISSION_RO..=HSA_ACCESS_PERMISSION_RW).contains(&access))?;
        let Descriptor { geometry, width, height, depth, array_size, format } = descriptor;
        let (shape, size) = match geometry {
            HSA_EXT_IMAGE_GEOMETRY_1D | HSA_EXT_IMAGE_GEOMETRY_1DB => (Shape::Line, [width, 1, 1]),
            HSA_EXT_IMAGE_GEOMETRY_2D | HSA_EXT_IMAGE_GEOMETRY_2DDEPTH => {
                (Shape::Plane, [width, height, 1])
            }
            HSA_EXT_IMAGE_GEOMETRY_3D => (Shape::Volume, [width, height, depth]),
            HSA_EXT_IMAGE_GEOMETRY_1DA => (Shape::Lines, [width, 1, array_size]),
            HSA_EXT_IMAGE_GEOMETRY_2DA | HSA_EXT_IMAGE_GEOMETRY_2DADEPTH => {
                (Shape::Planes, [width, height, array_size])
            }
            _ => return Err(INVALID_ARGUMENT),
        };
        let target = target.ok_or(NO_FORMAT)?;
        let (format, selects) = texels(format).ok_or_else(|| {
            if (HSA_EXT_IMAGE_CHANNEL_ORDER_SRGB..=HSA_EXT_IMAGE_CHANNEL_ORDER_SBGRA)
                .contains(&format.channel_order)
            {
                runtime.unsupported(call, "sRGB images");
            }
            NO_FORMAT
        })?;
        let is_buffer = geometry == HSA_EXT_IMAGE_GEOMETRY_1DB;
        let most = [if is_buffer { MAX_BUFFER_TEXELS } else { MAX_EXTENT }, MAX_EXTENT, MAX_DEPTH];
        if size.iter().zip(most).any(|(&extent, most)| extent > most as usize) {
            return Err(NO_SIZE);
        }
        let (size, bytes) = (size.map(|extent| extent.max(1) as u32), format.bytes() as usize);
        let pitch = match pitches[0] {
            _ if is_buffer => size[0],
            0 => Image::natural_pitch(size[0], format),
            pitch if pitch.is_multiple_of(Image::ALIGNMENT as usize) && pitch >= width * bytes => {
                u32::try_from(pitch / bytes).map_err(|_| NO_PITCH)?
            }
            _ => return Err(NO_PITCH),
        };
        let plan = Self {
            image: Image { base: 0, shape, size, pitch, format, selects },
            descriptor,
            target,
        };
        if ![0, pitch as usize * bytes * size[1] as usize].contains(&pitches[1]) {
            return Err(NO_PITCH);
        }
        plan.words().map(|_| plan)
    }

    fn is_buffer(&self) -> bool {
        self.descriptor.geometry == HSA_EXT_IMAGE_GEOMETRY_1DB
    }

    fn info(&self) -> hsa_ext_image_data_info_t {
        let (Image { size, pitch, format, .. }, bytes) = (self.image, self.image.format.bytes());
        let size =
            [pitch, format.bytes(), size[1], size[2]].iter().map(|&it| it as usize).product();
        hsa_ext_image_data_info_t {
            size,
            alignment: if self.is_buffer() { bytes } else { Image::ALIGNMENT } as usize,
        }
    }

    /// The hardware's descriptor, and then what AMD's device library looks for after it.
    fn words(&self) -> Result<[u32; 12]> {
        let (mut words, format) = ([0; 12], self.descriptor.format);
        match self.is_buffer() {
            true => words[..4]
                .copy_from_slice(&self.image.buffer_descriptor(self.target).ok_or(NO_FORMAT)?),
            false => {
                words[..8].copy_from_slice(&self.image.descriptor(self.target).ok_or(NO_PITCH)?)
            }
        }
        words[8..11].copy_from_slice(&[
            format.channel_type,
            format.channel_order,
            self.image.size[0],
        ]);
        Ok(words)
    }

    fn create(mut self, call: Call, data: &In<c_void>, image: &Out<hsa_ext_image_t>) -> Result {
        self.image.base = data.address().0;
        require(
            !image.is_null()
                && self.image.base != 0
                && self.image.base.is_multiple_of(self.info().alignment as u64),
        )?;
        let handle = publish(call, &self.words()?)?;
        started()?.tables().images.insert(handle, self.image);
        image.set(hsa_ext_image_t { handle })
    }
}

/// Puts a descriptor where the host and every GPU can read it.
fn publish(call: Call, words: &[u32; 12]) -> Result<u64> {
    let (runtime, size) = (started()?, size_of_val(words));
    let (to, from) =
        (runtime.allocate_for_all(call, size)?, Address(words.as_ptr().expose_provenance() as u64));
    // SAFETY: the source is `words`, and the destination is a new allocation of that size.
    unsafe { runtime.machine.host_access.copy(to, from, size as u64, runtime.stack(call)) }?;
    Ok(to.0)
}

pub(crate) fn hsa_ext_image_data_get_info(
    call: Call,
    agent: hsa_agent_t,
    descriptor: In<Descriptor>,
    access: hsa_access_permission_t,
    info: Out<hsa_ext_image_data_info_t>,
) -> Result {
    hsa_ext_image_data_get_info_with_layout(
        call,
        agent,
        descriptor,
        access,
        HSA_EXT_IMAGE_DATA_LAYOUT_LINEAR,
        0,
        0,
        info,
    )
}

pub(crate) fn hsa_ext_image_data_get_info_with_layout(
    call: Call,
    agent: hsa_agent_t,
    descriptor: In<Descriptor>,
    access: hsa_access_permission_t,
    layout: hsa_ext_image_data_layout_t,
    row_pitch: usize,
    slice_pitch: usize,
    info: Out<hsa_ext_image_data_info_t>,
) -> Result {
    started()?;
    require(layout == HSA_EXT_IMAGE_DATA_LAYOUT_LINEAR)?;
    info.set(Plan::new(call, agent, descriptor.get()?, access, [row_pitch, slice_pitch])?.info())
}

pub(crate) fn hsa_ext_image_create(
    call: Call,
    agent: hsa_agent_t,
    descriptor: In<Descriptor>,
    data: In<c_void>,
    access: hsa_access_permission_t,
    image: Out<hsa_ext_image_t>,
) -> Result {
    hsa_ext_image_create_with_layout(
        call,
        agent,
        descriptor,
        data,
        access,
        HSA_EXT_IMAGE_DATA_LAYOUT_LINEAR,
        0,
        0,
        image,
    )
}

pub(crate) fn hsa_ext_image_create_with_layout(
    call: Call,
    agent: hsa_agent_t,
    descriptor: In<Descriptor>,
    data: In<c_void>,
    access: hsa_access_permission_t,
    layout: hsa_ext_image_data_layout_t,
    row_pitch: usize,
    slice_pitch: usize,
    image: Out<hsa_ext_image_t>,
) -> Result {
    started()?;
    require(layout == HSA_EXT_IMAGE_DATA_LAYOUT_LINEAR)?;
    Plan::new(call, agent, descriptor.get()?, access, [row_pitch, slice_pitch])?
        .create(call, &data, &image)
}

pub(crate) fn hsa_ext_image_destroy(
    call: Call,
    agent: hsa_agent_t,
    image: hsa_ext_image_t,
) -> Result {
    let runtime = started()?;
    runtime.agent(agent)?;
    runtime.tables().images.remove(&image.handle).ok_or(INVALID_ARGUMENT)?;
    hsa_memory_free(call, Address(image.handle))
}

pub(crate) use hsa_ext_image_destroy as hsa_ext_image_destroy_v2;

/// `hsa_ext_image_descriptor_v2_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct ImageWithLevels {
    descriptor: Descriptor,
    levels: usize,
}

impl ImageWithLevels {
    fn plan(self, call: Call, agent: hsa_agent_t, access: hsa_access_permission_t) -> Result<Plan> {
        if self.levels > 1 {
            return Err(started()?.unsupported(call, "images with several levels"));
        }
        Plan::new(call, agent, self.descriptor, access, [0; 2])
    }
}

pub(crate) fn hsa_ext_image_data_get_info_v2(
    call: Call,
    agent: hsa_agent_t,
    descriptor: In<ImageWithLevels>,
    access: hsa_access_permission_t,
    info: Out<hsa_ext_image_data_info_t>,
) -> Result {
    info.set(descriptor.get()?.plan(call, agent, access)?.info())
}

pub(crate) fn hsa_ext_image_create_v2(
    call: Call,
    agent: hsa_agent_t,
    descriptor: In<ImageWithLevels>,
    data: In<c_void>,
    access: hsa_access_permission_t,
    image: Out<hsa_ext_image_t>,
) -> Result {
    descriptor.get()?.plan(call, agent, access)?.create(call, &data, &image)
}

fn create_sampler(
    call: Call,
    agent: hsa_agent_t,
    modes: hsa_ext_sampler_descriptor_v2_t,
    sampler: &Out<hsa_ext_sampler_t>,
) -> Result {
    let runtime = started()?;
    let has_images = target(&runtime, runtime.agent(agent)?).is_some();
    sampler.check()?;
    let edges = modes.address_modes.map(|mode| match mode {
        HSA_EXT_SAMPLER_ADDRESSING_MODE_CLAMP_TO_EDGE => Some(Edge::Clamp),
        HSA_EXT_SAMPLER_ADDRESSING_MODE_CLAMP_TO_BORDER => Some(Edge::Border),
        HSA_EXT_SAMPLER_ADDRESSING_MODE_UNDEFINED | HSA_EXT_SAMPLER_ADDRESSING_MODE_REPEAT => {
            Some(Edge::Wrap)
        }
        HSA_EXT_SAMPLER_ADDRESSING_MODE_MIRRORED_REPEAT => Some(Edge::Mirror),
        _ => None,
    });
    let ([Some(x), Some(y), Some(z)], ..=1, true) =
        (edges, modes.coordinate_mode | modes.filter_mode, has_images)
    else {
        return Err(Refusal(HSA_EXT_STATUS_ERROR_SAMPLER_DESCRIPTOR_UNSUPPORTED));
    };
    let is_normalised = modes.coordinate_mode == HSA_EXT_SAMPLER_COORDINATE_MODE_NORMALIZED;
    let is_linear = modes.filter_mode == HSA_EXT_SAMPLER_FILTER_MODE_LINEAR;
    let mut words = [0; 12];
    words[..4]
        .copy_from_slice(&Sampler { edges: [x, y, z], is_normalised, is_linear }.descriptor());
    let handle = publish(call, &words)?;
    runtime.tables().samplers.insert(handle);
    sampler.set(hsa_ext_sampler_t { handle })
}

pub(crate) fn hsa_ext_sampler_create(
    call: Call,
    agent: hsa_agent_t,
    modes: In<hsa_ext_sampler_descriptor_t>,
    sampler: Out<hsa_ext_sampler_t>,
) -> Result {
    started()?;
    let hsa_ext_sampler_descriptor_t { coordinate_mode, filter_mode, address_mode } =
        modes.get()?;
    let modes = hsa_ext_sampler_descriptor_v2_t {
        coordinate_mode,
        filter_mode,
        address_modes: [address_mode; 3],
    };
    create_sampler(call, agent, modes, &sampler)
}

pub(crate) fn hsa_ext_sampler_create_v2(
    call: Call,
    agent: hsa_agent_t,
    modes: In<hsa_ext_sampler_descriptor_v2_t>,
    sampler: Out<hsa_ext_sampler_t>,
) -> Result {
    started()?;
    create_sampler(call, agent, modes.get()?, &sampler)
}

pub(crate) fn hsa_ext_sampler_destroy(
    call: Call,
    agent: hsa_agent_t,
    sampler: hsa_ext_sampler_t,
) -> Result {
    let runtime = started()?;
    runtime.agent(agent)?;
    require(runtime.tables().samplers.remove(&sampler.handle))?;
    hsa_memory_free(call, Address(sampler.handle))
}

/// The table of version 1.00 has only its first ten functions.
pub(super) const FIRST_TABLE_LENGTH: usize = 10 * size_of::<usize>();

/// No function in the table reports where it was called from.
const CALL: Call = Call::new("the image extension", 0);

function_table! {
    pub(super) TABLE: hsa_ext_images_1_pfn_t;
    hsa_ext_image_get_capability:
        hsa_ext_image_get_capability[CALL](agent: hsa_agent_t, geometry: hsa_ext_image_geometry_t, format: *const hsa_ext_image_format_t, mask: *mut u32);
    hsa_ext_image_data_get_info:
        hsa_ext_image_data_get_info[CALL](agent: hsa_agent_t, descriptor: *const hsa_ext_image_descriptor_t, access: hsa_access_permission_t, info: *mut hsa_ext_image_data_info_t);
    hsa_ext_image_create:
        hsa_ext_image_create[CALL](agent: hsa_agent_t, descriptor: *const hsa_ext_image_descriptor_t, data: *const c_void, access: hsa_access_permission_t, image: *mut hsa_ext_image_t);
    hsa_ext_image_destroy:
        hsa_ext_image_destroy[CALL](agent: hsa_agent_t, image: hsa_ext_image_t);
    hsa_ext_image_copy:
        hsa_ext_image_copy[CALL](agent: hsa_agent_t, from: hsa_ext_image_t, from_offset: *const hsa_dim3_t, to: hsa_ext_image_t, to_offset: *const hsa_dim3_t, range: *const hsa_dim3_t);
    hsa_ext_image_import:
        hsa_ext_image_import[CALL](agent: hsa_agent_t, from: *const c_void, row_pitch: usize, slice_pitch: usize, image: hsa_ext_image_t, region: *const hsa_ext_image_region_t);
    hsa_ext_image_export:
        hsa_ext_image_export[CALL](agent: hsa_agent_t, image: hsa_ext_image_t, to: *mut c_void, row_pitch: usize, slice_pitch: usize, region: *const hsa_ext_image_region_t);
    hsa_ext_image_clear:
        hsa_ext_image_clear[CALL](agent: hsa_agent_t, image: hsa_ext_image_t, value: *const c_void, region: *const hsa_ext_image_region_t);
    hsa_ext_sampler_create:
        hsa_ext_sampler_create[CALL](agent: hsa_agent_t, descriptor: *const hsa_ext_sampler_descriptor_t, sampler: *mut hsa_ext_sampler_t);
    hsa_ext_sampler_destroy:
        hsa_ext_sampler_destroy[CALL](agent: hsa_agent_t, sampler: hsa_ext_sampler_t);
    hsa_ext_image_get_capability_with_layout:
        hsa_ext_image_get_capability_with_layout[CALL](agent: hsa_agent_t, geometry: hsa_ext_image_geometry_t, format: *const hsa_ext_image_format_t, layout: hsa_ext_image_data_layout_t, mask: *mut u32);
    hsa_ext_image_data_get_info_with_layout:
        hsa_ext_image_data_get_info_with_layout[CALL](agent: hsa_agent_t, descriptor: *const hsa_ext_image_descriptor_t, access: hsa_access_permission_t, layout: hsa_ext_image_data_layout_t, row_pitch: usize, slice_pitch: usize, info: *mut hsa_ext_image_data_info_t);
    hsa_ext_image_create_with_layout:
        hsa_ext_image_create_with_layout[CALL](agent: hsa_agent_t, descriptor: *const hsa_ext_image_descriptor_t, data: *const c_void, access: hsa_access_permission_t, layout: hsa_ext_image_data_layout_t, row_pitch: usize, slice_pitch: usize, image: *mut hsa_ext_image_t);
    hsa_ext_sampler_create_v2:
        hsa_ext_sampler_create_v2[CALL](agent: hsa_agent_t, descriptor: *const hsa_ext_sampler_descriptor_v2_t, sampler: *mut hsa_ext_sampler_t);
}
