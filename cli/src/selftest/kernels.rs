//! Compiled kernels, whose source is `kernels/basic.cl`.

use doorbell::code_object::{CodeObject, Target};
use doorbell::{Capability, Grid, GroupMemory, Hsail, Module, Queue, Runtime};

use super::fixture::{Fixture, Stop, Verdict, same, same_elements};

/// In order of preference. The oldest ROCr that doorbell supports reads only code object v4.
const BUILDS: [&[u8]; 4] = [
    include_bytes!("../../kernels/basic.gfx90a.hsaco"),
    include_bytes!("../../kernels/basic.gfx90a.v4.hsaco"),
    include_bytes!("../../kernels/basic.gfx942.hsaco"),
    include_bytes!("../../kernels/basic.gfx1100.hsaco"),
];

impl<R: Runtime> Fixture<R> {
    pub(super) fn queue(&self) -> Verdict<Queue<R>> {
        Ok(self.gpu.queue(self.queue_size())?)
    }

    pub(super) fn module(&self) -> Verdict<Module<R>> {
        self.load(&BUILDS)
    }

    /// The first of `builds` that loads, or a skip on a GPU for which there is none.
    pub(super) fn load(&self, builds: &[&[u8]]) -> Verdict<Module<R>> {
        let gpu = self.gpu.info();
        let target = gpu.isas.first().and_then(|isa| isa.parse::<Target>().ok());
        let fits =
            |object: CodeObject| target.as_ref().is_some_and(|it| object.target().runs_on(it));
        let mut stop = Stop::Skipped(format!("the suite has no kernels for {}", gpu.name));
        for build in builds.iter().filter(|build| CodeObject::parse(build).is_ok_and(fits)) {
            match self.gpu.load(build) {
                Ok(module) => return Ok(module),
                Err(error) if error.kind() == doorbell::ErrorKind::Unsupported => {
                    stop = Stop::Skipped(error.message().into());
                }
                Err(error) => stop = error.into(),
            }
        }
        Err(stop)
    }
}

pub(super) fn dispatch<R: Runtime>(on: &Fixture<R>) -> Verdict {
    let (fill, mut out) = (on.module()?.kernel("fill")?, on.gpu.upload(&[0_u32; 1024])?);
    // SAFETY: `fill` writes an element for each work-item, and even whole groups would fit.
    unsafe { on.queue()?.dispatch(&fill, Grid::linear(1000).workgroup([256]), (&mut out, 7_u32))? };
    same_elements("the output", &out.to_vec()?, &[&[7; 1000][..], &[0; 24]].concat())
}

pub(super) fn arguments<R: Runtime>(on: &Fixture<R>) -> Verdict {
    let (mixed, mut out) = (on.module()?.kernel("mixed")?, on.gpu.upload(&[0_u64; 4])?);
    let arguments = (&mut out, 0xa1_u8, 0xb2b3_u16, 0xc4c5_c6c7_c8c9_cacb_u64, 1.5_f32);
    // SAFETY: `mixed` writes four elements.
    unsafe { on.queue()?.dispatch(&mixed, Grid::linear(1), arguments)? };
    let expected = [0xa1, 0xb2b3, 0xc4c5_c6c7_c8c9_cacb, 1.5_f32.to_bits().into()];
    same_elements("the arguments that arrived", &out.to_vec()?, &expected)
}

pub(super) fn hidden_arguments<R: Runtime>(on: &Fixture<R>) -> Verdict {
    let (geometry, mut out) = (on.module()?.kernel("geometry")?, on.gpu.upload(&[0_u32; 3])?);
    // SAFETY: `geometry` writes three elements.
    unsafe { on.queue()?.dispatch(&geometry, Grid::linear(96).workgroup([48]), (&mut out,))? };
    same_elements("the work-group size that the kernel saw", &out.to_vec()?, &[48, 1, 1])
}

pub(super) fn group_memory<R: Runtime>(on: &Fixture<R>) -> Verdict {
    let mut values: Vec<u32> = (0..256).collect();
    let (reverse, mut x) = (on.module()?.kernel("reverse")?, on.gpu.upload(&values)?);
    let grid = Grid::linear(256).workgroup([256]);
    // SAFETY: the buffer and the tile each have an element for every work-item of the one group.
    unsafe { on.queue()?.dispatch(&reverse, grid, (&mut x, GroupMemory(1024)))? };
    values.reverse();
    same_elements("the reversed array", &x.to_vec()?, &values)
}

pub(super) fn scratch<R: Runtime>(on: &Fixture<R>) -> Verdict {
    let (stack, mut out) = (on.module()?.kernel("stack")?, on.gpu.upload(&[0_u32; 300])?);
    // SAFETY: `stack` writes an element for each work-item.
    unsafe { on.queue()?.dispatch(&stack, Grid::linear(300), (&mut out, 9_u32))? };
    same_elements("the output", &out.to_vec()?, &(81..381).collect::<Vec<_>>())
}

pub(super) fn atomics<R: Runtime>(on: &Fixture<R>) -> Verdict {
    let (count, mut total) = (on.module()?.kernel("count")?, on.gpu.upload(&[5_u32])?);
    // SAFETY: `count` touches one element.
    unsafe { on.queue()?.dispatch(&count, Grid::new([50, 20, 3]), (&mut total,))? };
    same("the count", total.to_vec()?[0], 5 + 50 * 20 * 3)
}

pub(super) fn global_variable<R: Runtime>(on: &Fixture<R>) -> Verdict {
    let (module, queue) = (on.module()?, on.queue()?);
    let (tally, mut out) = (module.variable("tally")?, on.gpu.upload(&[0_u32])?);
    same("the variable's size", tally.size, 4)?;
    // SAFETY: both kernels touch only `tally`, which their module keeps alive, and `out`.
    unsafe {
        queue.dispatch(&module.kernel("bump")?, Grid::linear(130), ())?;
        queue.dispatch(&module.kernel("peek")?, Grid::linear(1), (&mut out, tally.address.0))?;
    }
    same("the variable", out.to_vec()?[0], 130)
}

pub(super) fn chain<R: Runtime>(on: &Fixture<R>) -> Verdict {
    if on.gpu.info().queues_max < 2 {
        return Err(Stop::Skipped("the GPU has only one queue".into()));
    }
    let (scale, queues) = (on.module()?.kernel("scale")?, [on.queue()?, on.queue()?]);
    let values: Vec<f32> = (0..500_u16).map(f32::from).collect();
    let mut x = on.gpu.upload(&values)?;
    // Twice on each queue in turn, so that barrier bits and barrier packets both order the work.
    for step in 0..8 {
        // SAFETY: `scale` touches the first 500 elements.
        unsafe {
            queues[step / 2 % 2].dispatch(&scale, Grid::linear(500), (&mut x, 2.0_f32, 500_u32))?
        };
    }
    let expected: Vec<_> = values.iter().map(|value| value * 256.0).collect();
    same_elements("the array, doubled 8 times", &x.to_vec()?, &expected)
}

pub(super) fn hsail<R: Runtime>(on: &Fixture<R>) -> Verdict {
    on.require(Capability::Finalizer)?;
    let square = on.gpu.load_hsail(Hsail::Text(include_str!("square.hsail")))?.kernel("&square")?;
    let mut x = on.gpu.upload(&(0..128_u32).collect::<Vec<_>>())?;
    // SAFETY: `square` touches an element for each work-item, and even whole groups would fit.
    unsafe { on.queue()?.dispatch(&square, Grid::linear(100).workgroup([64]), (&mut x,))? };
    let expected: Vec<_> = (0..128).map(|n| if n < 100 { n * n } else { n }).collect();
    same_elements("the squares", &x.to_vec()?, &expected)
}
