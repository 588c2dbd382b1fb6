//! Placing ranks on GPUs, and running cases on them through a worker.

use anyhow::{Result, ensure};
use gpulab_p2p::{Affinity, Case, Cell, Depth, Effort, Fault, Lab, Reading};
use gpulab_results::{Row, Source, Status};
use gpulab_runtime::GpuInfo;
use gpulab_topology::Topology;
use itertools::Itertools;

use super::{Job, checks, next_seed};
use crate::exit::Exit;
use crate::session::Session;

/// The ranks under test.
pub struct Bench {
    /// Each rank's GPU.
    pub gpus: Vec<GpuInfo>,
    pub affinities: Vec<Affinity>,
    pub topology: Topology,
}

/// A cell that has been dealt with.
pub struct Point<'a> {
    pub case: &'a Case,
    pub cell: Cell,
    pub reading: Reading,
    pub ceiling: Option<f64>,
}

impl Bench {
    /// Deals `ranks` onto `devices`. The defaults are all the GPUs, and one rank on each.
    pub fn new(session: &mut Session, devices: &[usize], ranks: Option<usize>) -> Result<Self> {
        ensure!(devices.iter().all_unique(), "--devices names a GPU twice");
        let advice = "Without a GPU, `gpulab explain LOG` judges another machine's figures";
        let all = session
            .probe()?
            .map_err(|why| Exit::Hardware.because(format!("{why}. {advice}")))?
            .gpus;
        let find = |&ordinal: &usize| {
            let missing = gpulab_runtime::Error::NoSuchGpu { ordinal, count: all.len() };
            all.get(ordinal).ok_or(missing)
        };
        let chosen: Vec<_> = match devices {
            [] => all.iter().collect(),
            _ => devices.iter().map(find).try_collect()?,
        };
        let ranks = ranks.unwrap_or(chosen.len());
        ensure!(ranks <= 8 * chosen.len(), "at most 8 ranks can share a GPU");
        let gpus: Vec<GpuInfo> = chosen.into_iter().cycle().take(ranks).cloned().collect();
        let topology = crate::node::live(session)?;
        let affinity = |gpu: &GpuInfo| Affinity {
            gpu: gpu.ordinal,
            cpus: topology.find(&gpu.uuid, &gpu.pci).and_then(|i| topology.numa(i).cpus.clone()),
        };
        Ok(Self { affinities: gpus.iter().map(affinity).collect(), gpus, topology })
    }

    pub fn source(&self) -> Source {
        let alone = self.gpus.iter().map(|gpu| gpu.ordinal).all_unique();
        if alone { Source::Gpu } else { Source::SharedGpu }
    }

    /// What tables call a rank.
    pub fn label(&self, rank: usize) -> String {
        match self.source() {
            Source::Gpu => format!("GPU{}", self.gpus[rank].ordinal),
            _ => format!("rank{rank}"),
        }
    }

    /// Measures, prints and records `cases`, all of one lab. What came before a failure is kept.
    pub fn run(
        &self,
        session: &mut Session,
        cases: &[Case],
        depth: Depth,
        bytes: Option<usize>,
    ) -> Result<()> {
        let needs_peers = cases.iter().any(|case| case.lab() == Lab::P2p);
        if let Some(reason) = self.why_no_pairs().filter(|_| needs_peers) {
            session.say(format_args!("\nGPU to GPU: skipped, since {reason}."));
            let row = |case: &Case| Row::new("p2p", &case.name, "all", Source::Gpu);
            let rows = cases.iter().map(|case| row(case).failed(Status::Skipped, reason));
            session.document.results.extend(rows);
            return Ok(());
        }
        let checks = if needs_peers { self.check_links(session)? } else { Vec::new() };
        let effort = Effort { depth, bytes };
        let cells = cases.iter().flat_map(|case| {
            let cells = case.cells(self.gpus.len(), effort.most_bytes(), self.gpus[0].sms);
            cells.into_iter().map(move |cell| (case, cell))
        });
        let cells = cells.map(|(case, cell)| (case, cell, checks::objection(&checks, case, cell)));
        let (points, outcome) = self.measure(session, cells.collect(), effort);

        session.document.results.extend(points.iter().map(|point| self.row(point)));
        self.show(session, &points);
        let faults = checks.iter().flat_map(|check| self.report(check));
        let remote = self.numa_warnings().filter(|_| !needs_peers);
        for finding in faults.chain(remote).chain(self.verdict(&points)) {
            session.find(finding);
        }
        outcome
    }

    /// Has a worker measure the cells to which there is no objection.
    pub fn measure<'a>(
        &self,
        session: &mut Session,
        cells: Vec<(&'a Case, Cell, Option<Fault>)>,
        effort: Effort,
    ) -> (Vec<Point<'a>>, Result<()>) {
        let wanted = cells.iter().filter(|(.., objection)| objection.is_none());
        let wanted = wanted.map(|(case, cell, _)| (case.name.clone(), *cell)).collect();
        let seed = next_seed(session);
        let job = Job::Measure { affinities: self.affinities.clone(), cells: wanted, effort, seed };
        let mut readings = Vec::new();
        let outcome = session.work(&job, &[], |reading| readings.push(reading));
        let mut readings = readings.into_iter();
        let points = cells.into_iter().map_while(|(case, cell, objection)| {
            let reading = objection.map(Err).or_else(|| readings.next())?;
            let ceiling = gpulab_p2p::ceiling(case, cell, &self.gpus, &self.topology);
            Some(Point { case, cell, reading, ceiling })
        });
        (points.collect(), outcome)
    }

    /// Why no pair of ranks can be measured, if so.
    pub fn why_no_pairs(&self) -> Option<&'static str> {
        let distinct = self.gpus.iter().unique_by(|gpu| gpu.ordinal);
        if self.gpus.len() < 2 {
            Some("it takes two GPUs; --ranks 2 runs the same code between ranks on this one")
        } else if !distinct.map(|gpu| &gpu.pci).all_unique() {
            Some("MIG instances of one GPU cannot reach each other")
        } else {
            None
        }
    }
}
