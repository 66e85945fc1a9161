//! Blocking copies to, from and between images, a row at a time.

use doorbell_isa::Image;

use super::prelude::*;

/// The rows of a box, wherever they lie.
struct Rows {
    starts: Vec<Address>,
    bytes: u64,
}

fn image(agent: hsa_agent_t, image: hsa_ext_image_t) -> Result<Image> {
    let runtime = started()?;
    runtime.agent(agent)?;
    runtime.tables().images.get(&image.handle).copied().ok_or(INVALID_ARGUMENT)
}

impl Rows {
    fn of_image(image: &Image, offset: hsa_dim3_t, range: hsa_dim3_t) -> Result<Self> {
        let (mut first, mut count) = ([0; 3], [1; 3]);
        let given = [(offset.x, range.x), (offset.y, range.y), (offset.z, range.z)];
        for (&axis, (offset, range)) in image.shape.axes().iter().zip(given) {
            require(u64::from(offset) + u64::from(range) <= image.size[axis].into())?;
            (first[axis], count[axis]) = (offset, range);
        }
        let places = (0..count[2])
            .flat_map(|z| (0..count[1]).map(move |y| [first[0], first[1] + y, first[2] + z]));
        let starts = places.filter_map(|place| image.address(place)).map(Address).collect();
        Ok(Self { starts, bytes: u64::from(count[0]) * u64::from(image.format.bytes()) })
    }

    /// As many rows in plain memory. A pitch that is too small means that they are packed.
    fn alike_at(&self, start: Address, range: hsa_dim3_t, [row, slice]: [usize; 2]) -> Self {
        let (row, height) = (self.bytes.max(row as u64), u64::from(range.y.max(1)));
        let slice = row.saturating_mul(height).max(slice as u64);
        let at = |index: u64| {
            start
                .offset((index / height).wrapping_mul(slice))
                .offset((index % height).wrapping_mul(row))
        };
        Self { starts: (0..self.starts.len() as u64).map(at).collect(), bytes: self.bytes }
    }

    fn copy_to(&self, call: Call, to: &Self) -> Result {
        let runtime = started()?;
        require(self.bytes == to.bytes && self.starts.len() == to.starts.len())?;
        let site = runtime.stack(call);
        for (&from, &to) in self.starts.iter().zip(&to.starts) {
            // SAFETY: HSA's caller vouches for its own memory, and for what it gave its images.
            unsafe { runtime.machine.host_access.copy(to, from, self.bytes, site) }?;
        }
        Ok(())
    }
}

pub(crate) fn hsa_ext_image_import(
    call: Call,
    agent: hsa_agent_t,
    from: Address,
    row_pitch: usize,
    slice_pitch: usize,
    to: hsa_ext_image_t,
    region: In<hsa_ext_image_region_t>,
) -> Result {
    let (to, hsa_ext_image_region_t { offset, range }) = (image(agent, to)?, region.get()?);
    let rows = Rows::of_image(&to, offset, range)?;
    rows.alike_at(from, range, [row_pitch, slice_pitch]).copy_to(call, &rows)
}

pub(crate) fn hsa_ext_image_export(
    call: Call,
    agent: hsa_agent_t,
    from: hsa_ext_image_t,
    to: Address,
    row_pitch: usize,
    slice_pitch: usize,
    region: In<hsa_ext_image_region_t>,
) -> Result {
    let (from, hsa_ext_image_region_t { offset, range }) = (image(agent, from)?, region.get()?);
    let rows = Rows::of_image(&from, offset, range)?;
    rows.copy_to(call, &rows.alike_at(to, range, [row_pitch, slice_pitch]))
}

pub(crate) fn hsa_ext_image_copy(
    call: Call,
    agent: hsa_agent_t,
    from: hsa_ext_image_t,
    from_offset: In<hsa_dim3_t>,
    to: hsa_ext_image_t,
    to_offset: In<hsa_dim3_t>,
    range: In<hsa_dim3_t>,
) -> Result {
    let (from, to, range) = (image(agent, from)?, image(agent, to)?, range.get()?);
    Rows::of_image(&from, from_offset.get()?, range)?
        .copy_to(call, &Rows::of_image(&to, to_offset.get()?, range)?)
}

pub(crate) fn hsa_ext_image_clear(
    call: Call,
    agent: hsa_agent_t,
    to: hsa_ext_image_t,
    value: In<c_void>,
    region: In<hsa_ext_image_region_t>,
) -> Result {
    let (to, hsa_ext_image_region_t { offset, range }) = (image(agent, to)?, region.get()?);
    let rows = Rows::of_image(&to, offset, range)?;
    // A depth is given alone, so no channel is read that the image does not show.
    let shown = (0..4).rfind(|channel| to.selects >> (3 * channel) & 4 != 0).unwrap_or(0) + 1;
    let mut channels = [0; 4];
    channels[..shown].copy_from_slice(value.cast().slice(shown)?);
    let row =
        to.texel(channels).to_le_bytes()[..to.format.bytes() as usize].repeat(range.x as usize);
    let start = Address(row.as_ptr().expose_provenance() as u64);
    Rows { starts: vec![start; rows.starts.len()], bytes: rows.bytes }.copy_to(call, &rows)
}
