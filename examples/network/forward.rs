//! A two-layer network's forward pass, with half of each batch on each of two queues.

use doorbell::{Buffer, CommandList, Device, Grid, Result, Runtime, ViewMut};

const CODE: &[u8] = include_bytes!("dense.bundle");

/// How much work there is.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    /// Samples in each half of a batch.
    pub(crate) samples: usize,
    /// The sizes of the input, the hidden layer and the output.
    pub(crate) widths: [usize; 3],
    pub(crate) batches: usize,
}

/// The hidden layer has a ReLU, and the output has none.
const FLOORS: [f32; 2] = [0.0, f32::NEG_INFINITY];

/// Runs every batch, checks each against the host, and returns the last one's output.
pub(crate) fn forward<R: Runtime>(runtime: &R, shape: Shape) -> Result<Vec<f32>> {
    let Shape { samples, widths, batches } = shape;
    let gpu = Device::first(runtime)?;
    let (dense, pool) = (gpu.load(CODE)?.kernel("dense")?, gpu.pool());
    let queues = [gpu.queue(64)?, gpu.queue(64)?];

    // One buffer holds each layer's weights and then its biases.
    let sizes = [0, 1].map(|layer| (widths[layer] + 1) * widths[layer + 1]);
    let values = numbers(sizes[0] + sizes[1], 1);
    let parameters = gpu.upload(&values)?;
    let layers = [parameters.slice(..sizes[0])?, parameters.slice(sizes[0]..)?];

    // The host reaches these two in place. The queues use disjoint halves, so neither waits.
    let mut input = gpu.host_buffer::<f32>(2 * samples * widths[0])?;
    let mut output = gpu.host_buffer::<f32>(2 * samples * widths[2])?;
    let (first, second) = output.split_at_mut(samples * widths[2])?;
    let mut lists = Vec::new();
    for (half, (queue, y)) in queues.iter().zip([first, second]).enumerate() {
        let x = input.slice(half * samples * widths[0]..(half + 1) * samples * widths[0])?;
        let mut hidden = pool.buffer::<f32>(queue, samples * widths[1])?;
        let mut list = CommandList::new(queue);
        let mut record = |layer: usize, y: ViewMut<R, f32>, x: &Buffer<R, f32>| {
            let (inputs, outputs) = (widths[layer], widths[layer + 1]);
            let weights = layers[layer].slice(..inputs * outputs)?;
            let bias = layers[layer].slice(inputs * outputs..)?;
            let [batch, inputs, outputs] = [samples, inputs, outputs].map(|size| size as u32);
            let grid = Grid::linear((batch * outputs) as usize).whole_workgroups();
            let arguments = (y, x, weights, bias, batch, inputs, outputs, FLOORS[layer]);
            list.record(&dense, grid, arguments)
        };
        record(0, hidden.slice_mut(..)?, &x)?;
        record(1, y, &hidden)?;
        lists.push(list);
    }

    let mut result = Vec::new();
    for batch in 0..batches {
        let x = numbers(input.len(), batch + 2);
        input.write(&x)?;
        for list in &mut lists {
            // SAFETY: `dense` stays inside buffers of these sizes, and writes only the first.
            unsafe { list.replay()? };
        }
        result = output.to_vec()?;
        let hidden = on_host(&x, &values[..sizes[0]], widths[0], FLOORS[0]);
        assert_eq!(result, on_host(&hidden, &values[sizes[0]..], widths[1], FLOORS[1]));
    }
    Ok(result)
}

/// Small whole numbers, whose sums are exact in any order.
fn numbers(len: usize, seed: usize) -> Vec<f32> {
    (0..len).map(|i| ((i * i + 5 * i + 3 * seed) % 7) as f32 - 2.0).collect()
}

fn on_host(x: &[f32], parameters: &[f32], inputs: usize, floor: f32) -> Vec<f32> {
    let outputs = parameters.len() / (inputs + 1);
    let unit = |sample: &[f32], unit: usize| {
        let terms = sample.iter().chain(&[1.0]).zip(parameters[unit..].iter().step_by(outputs));
        terms.map(|(x, weight)| x * weight).sum::<f32>().max(floor)
    };
    x.chunks(inputs).flat_map(|sample| (0..outputs).map(move |index| unit(sample, index))).collect()
}
