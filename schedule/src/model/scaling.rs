//! Whether more GPUs pay.

/// Amdahl's law: the speed-up of a fixed job, of which a share `serial` cannot be divided.
pub fn amdahl(serial: f64, gpus: usize) -> f64 {
    1.0 / (serial + (1.0 - serial) / gpus as f64)
}

/// Gustafson's law: how much more work fits in a fixed time, of which a share `serial` is serial.
pub fn gustafson(serial: f64, gpus: usize) -> f64 {
    serial + (1.0 - serial) * gpus as f64
}

/// A step of data-parallel training: compute that the GPUs divide, then an exchange of gradients.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TrainingStep {
    /// Its time on one GPU.
    pub alone_ms: f64,
    /// The GPUs that divide it.
    pub gpus: usize,
    /// The time of the exchange.
    pub exchange_ms: f64,
}

impl TrainingStep {
    /// Its time if the exchange follows the compute.
    pub fn time_ms(self) -> f64 {
        self.alone_ms / self.gpus as f64 + self.exchange_ms
    }

    /// Its time if the two overlap perfectly.
    pub fn overlapped_ms(self) -> f64 {
        self.exchange_ms.max(self.alone_ms / self.gpus as f64)
    }

    /// How many times faster than one GPU it is, without overlap.
    pub fn speed_up(self) -> f64 {
        self.alone_ms / self.time_ms()
    }
}
