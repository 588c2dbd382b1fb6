//! The transformer, forward and backward, as stages of a program.
//!
//! Where layers are split, a rank has some of the heads and as large a share of each MLP. A layer's
//! output is then a sum over the ranks, and so is the gradient of its input. Nothing else changes.

use std::ops::Range;

use gpulab_collectives::Collective;
use gpulab_kernels::train::{
    Array, Embed, Gelu, GeluBack, Loss, Matrix, Norm, NormBack, Softmax, SoftmaxBack, Sums,
};

use crate::layout::{Kept, Layout, Normed};
use crate::parcel::Parcel;
use crate::program::{Exchange, Program};

/// Writes one rank's passes.
pub(crate) struct Passes<'a> {
    pub layout: &'a Layout,
    pub program: Program,
}

impl<'a> Passes<'a> {
    /// From a batch's bytes to its losses.
    pub fn forward(layout: &'a Layout) -> Self {
        let mut this = Self { layout, program: Program::default() };
        let Layout { places, branch, logits, losses, d_logits, settings, .. } = layout;
        let (bytes, batch) = (layout.bytes(), layout.sequences.len());
        this.program.begin("forward embedding", None);
        this.program.push(layout.embed());

        let (mut residual, mut summed) = (Array::NONE, None);
        for (number, (layer, kept)) in places.layers.iter().zip(&layout.kept).enumerate() {
            let name = format!("forward {}", layout.name(number));
            this.program.begin(&name, summed);
            this.program.push(layout.norm(&layer.norm, residual, kept.normed));
            this.linear(kept.normed.output, &layer.up, kept.wide);
            match layer.attends {
                true => this.attention(kept),
                false => this.program.push(Gelu { input: kept.wide, output: kept.mixed }),
            }
            this.linear(kept.mixed, &layer.down, this.branch());
            let sum = || this.program.exchange(name, Exchange::sum(*branch));
            (residual, summed) = (kept.normed.sum, layout.is_split().then(sum));
        }

        this.program.begin("forward loss", summed);
        this.program.push(layout.norm(&places.norm, residual, layout.last));
        this.linear(layout.last.output, &places.output, *logits);
        let share = 1.0 / (settings.batch * settings.shape.context) as f32;
        let (logits, losses, d_logits) = (*logits, *losses, *d_logits);
        this.program.push(Loss { logits, bytes, losses, d_logits, batch, share });
        this
    }

    /// From there to every gradient. After each layer, `done` hears where the finished ones start.
    pub fn backward(&mut self, mut done: impl FnMut(&mut Program, usize)) {
        let layout @ Layout { places, d_stream, d_logits, .. } = self.layout;
        self.program.begin("backward loss", None);
        self.input_gradient(*d_logits, &places.output, self.branch());
        self.weight_gradient(*d_logits, layout.last.output, &places.output);
        self.norm_back(&places.norm, layout.last, Array::NONE);
        done(&mut self.program, places.norm[0].start);

        for (number, (layer, kept)) in places.layers.iter().zip(&layout.kept).enumerate().rev() {
            let name = format!("backward {}", layout.name(number));
            let d_wide = layout.d_wide.part(0..kept.wide.len());
            self.program.begin(&name, None);
            self.weight_gradient(*d_stream, kept.mixed, &layer.down);
            if layer.attends {
                self.input_gradient(*d_stream, &layer.down, layout.d_mixed);
                self.attention_back(kept, d_wide);
            } else {
                self.input_gradient(*d_stream, &layer.down, d_wide);
                self.program.push(GeluBack { input: kept.wide, gradient: d_wide });
            }
            self.input_gradient(d_wide, &layer.up, self.branch());
            if layout.is_split() {
                // The sum over the ranks travels while the next product runs.
                let parcel = Parcel::new(layout, layout.branch, 0..layout.branch.len());
                let summed = parcel.send(&mut self.program, Collective::AllReduce, &name);
                self.program.begin(&name, None);
                self.weight_gradient(d_wide, kept.normed.output, &layer.up);
                self.program.begin(&name, Some(summed));
                parcel.unpack(&mut self.program, 0..layout.branch.len());
            } else {
                self.weight_gradient(d_wide, kept.normed.output, &layer.up);
            }
            self.norm_back(&layer.norm, kept.normed, *d_stream);
            done(&mut self.program, layer.norm[0].start);
        }

        self.program.begin("backward embedding", None);
        let of_bytes = layout.gradient(&places.bytes);
        self.multiply_down(layout.one_hot, *d_stream, of_bytes);
        let of_positions = layout.gradient(&places.positions);
        self.program.push(self.sums(
            *d_stream,
            layout.rows(),
            layout.sequences.len(),
            of_positions,
        ));
        done(&mut self.program, 0);
    }

    /// This rank's rows of the branch, without its padding.
    fn branch(&self) -> Array {
        self.layout.branch.part(0..self.layout.d_stream.len())
    }

    /// An array with a row for each position, and its width.
    fn by_rows(&self, array: Array) -> (Matrix, usize) {
        let width = array.len() / self.layout.rows();
        (Matrix::new(array, width), width)
    }

    /// y = x W'.
    fn linear(&mut self, x: Array, weight: &Range<usize>, y: Array) {
        let ((x, inputs), (y, outputs)) = (self.by_rows(x), self.by_rows(y));
        let weight = Matrix::new(self.layout.weight(weight), inputs);
        self.program.multiply([x, weight.t(), y], [self.layout.rows(), outputs, inputs], 1);
    }

    /// dx = dy W.
    fn input_gradient(&mut self, dy: Array, weight: &Range<usize>, dx: Array) {
        let ((dy, outputs), (dx, inputs)) = (self.by_rows(dy), self.by_rows(dx));
        let weight = Matrix::new(self.layout.weight(weight), inputs);
        self.program.multiply([dy, weight, dx], [self.layout.rows(), inputs, outputs], 1);
    }

    /// dW = dy' x.
    fn weight_gradient(&mut self, dy: Array, x: Array, weight: &Range<usize>) {
        self.multiply_down(dy, x, self.layout.gradient(weight));
    }

    /// C = A' B, which sums over the positions.
    fn multiply_down(&mut self, a: Array, b: Array, c: Array) {
        let ((a, m), (b, n)) = (self.by_rows(a), self.by_rows(b));
        self.program.multiply([a.t(), b, Matrix::new(c, n)], [m, n, self.layout.rows()], 1);
    }

    /// The `N` matrices that `array` interleaves for each head of each sequence.
    fn by_heads<const N: usize>(&self, array: Array) -> [Matrix; N] {
        let stride = N * self.layout.settings.shape.head();
        std::array::from_fn(|number| {
            let array = array.part(number * stride / N..array.len());
            Matrix { array, pitch: self.all_heads() * stride, stride, transposed: false }
        })
    }

    /// A square of scores for each of them.
    fn squares(&self, array: Array) -> Matrix {
        let context = self.layout.settings.shape.context;
        Matrix { stride: context * context, ..Matrix::new(array, context) }
    }

    fn all_heads(&self) -> usize {
        self.layout.sequences.len() * self.layout.heads.len()
    }

    /// For each head, compares every row of `a` with every row of `b`.
    fn score(&mut self, a: Matrix, b: Matrix, scores: Matrix) {
        let shape = self.layout.settings.shape;
        let sides = [shape.context, shape.context, shape.head()];
        self.program.multiply([a, b.t(), scores], sides, self.all_heads());
    }

    /// For each head, mixes the rows of `values` by `weights`.
    fn mix(&mut self, weights: Matrix, values: Matrix, mixed: Matrix) {
        let shape = self.layout.settings.shape;
        let sides = [shape.context, shape.head(), shape.context];
        self.program.multiply([weights, values, mixed], sides, self.all_heads());
    }

    fn softmax(&self, scores: Array) -> Softmax {
        let (context, scale) = (self.layout.settings.shape.context, self.layout.score_scale());
        Softmax { scores, rows: scores.len() / context, context, scale }
    }

    fn attention(&mut self, kept: &Kept) {
        let ([queries, keys, values], [mixed]) =
            (self.by_heads(kept.wide), self.by_heads(kept.mixed));
        self.score(queries, keys, self.squares(kept.scores));
        self.program.push(self.softmax(kept.scores));
        self.mix(self.squares(kept.scores), values, mixed);
    }

    fn attention_back(&mut self, kept: &Kept, d_wide: Array) {
        let Layout { d_mixed, d_scores, .. } = *self.layout;
        let [queries, keys, values] = self.by_heads(kept.wide);
        let ([d_queries, d_keys, d_values], [d_mixed]) =
            (self.by_heads(d_wide), self.by_heads(d_mixed));
        self.mix(self.squares(kept.scores).t(), d_mixed, d_values);
        self.score(d_mixed, values, self.squares(d_scores));
        self.program.push(SoftmaxBack { of: self.softmax(kept.scores), d_scores });
        self.mix(self.squares(d_scores), keys, d_queries);
        self.mix(self.squares(d_scores).t(), queries, d_keys);
    }

    /// Takes the gradient in the branch through a norm, to its gain, its bias and the stream.
    fn norm_back(&mut self, [gain, bias]: &[Range<usize>; 2], normed: Normed, d_residual: Array) {
        let (layout, rows, Normed { sum, moments, .. }) = (self.layout, self.layout.rows(), normed);
        let (d_output, d_sum) = (layout.branch, layout.d_stream);
        let groups = rows.div_ceil(rows.isqrt());
        for (place, sum) in [(gain, sum), (bias, Array::NONE)] {
            let first = self.sums(d_output, rows, rows.isqrt(), layout.partial);
            self.program.push(Sums { sum, moments, ..first });
            self.program.push(self.sums(layout.partial, groups, groups, layout.gradient(place)));
        }
        let gain = layout.weight(gain);
        self.program.push(NormBack { d_output, sum, moments, gain, d_residual, d_sum });
    }

    fn sums(&self, input: Array, rows: usize, group: usize, output: Array) -> Sums {
        let width = self.layout.settings.shape.width;
        Sums { input, sum: Array::NONE, moments: Array::NONE, output, rows, width, group }
    }
}

/// What decoding has in common with the forward pass.
impl Layout {
    pub fn name(&self, layer: usize) -> String {
        let kind = if self.places.layers[layer].attends { "attention" } else { "MLP" };
        format!("{kind} {}", layer / 2)
    }

    pub fn embed(&self) -> Embed {
        Embed {
            bytes: self.bytes(),
            position: Array::NONE,
            of_bytes: self.weight(&self.places.bytes),
            of_positions: self.weight(&self.places.positions),
            output: self.branch,
            one_hot: self.one_hot,
            batch: self.sequences.len(),
            rows: self.rows(),
        }
    }

    /// Adds the branch to `residual`, and normalises the sum.
    pub fn norm(&self, places: &[Range<usize>; 2], residual: Array, into: Normed) -> Norm {
        let [gain, bias] = places.each_ref().map(|place| self.weight(place));
        let Normed { sum, moments, output } = into;
        Norm { branch: self.branch, residual, gain, bias, sum, moments, output }
    }

    pub fn score_scale(&self) -> f32 {
        1.0 / (self.settings.shape.head() as f32).sqrt()
    }
}
