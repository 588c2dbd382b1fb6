//! Ranks that each hold a `Comm` and meet over sockets: on emulated blocks, and on a GPU.

use std::time::Duration;

use fastrand::Rng;
use itertools::{Itertools, iproduct};

use super::*;
use crate::algorithms::Algorithm;
use crate::tests::emulate;
use crate::{Method, Operator, Scalar, UniqueId};

#[derive(Clone, Copy)]
enum On {
    Host,
    Gpus,
}

/// Runs `work` on a thread for each rank.
fn ranks<T: Send>(on: On, ranks: usize, work: impl Fn(Comm) -> T + Sync) -> Vec<T> {
    let (id, timeout) = (UniqueId::random(), Duration::from_secs(30));
    let comm = |rank| match on {
        On::Host => {
            let config = Config::host(ranks).patience(timeout);
            let bootstrap = Bootstrap::on_node(id, [rank, ranks], None, timeout)?;
            Comm::of(emulate(Group::of(vec![bootstrap.into()], &config)?), config)
        }
        On::Gpus => {
            let gpu = rank % gpulab_runtime::gpus()?.len();
            Comm::new(Config::rank(id, rank, ranks, gpu).patience(timeout))
        }
    };
    std::thread::scope(|scope| {
        let (work, comm) = (&work, &comm);
        let threads = (0..ranks).map(|rank| scope.spawn(move || work(comm(rank).unwrap())));
        threads.collect_vec().into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Ordinary memory of one rank's, for floats.
struct Floats(Buffer);

impl Floats {
    /// Allocating may wait for a peer's kernel on a shared GPU, so all ranks do so at once.
    fn new(comm: &mut Comm, count: usize) -> Self {
        let buffer = comm.group.alloc_private(4 * count).unwrap();
        comm.share(&()).map(|_| Self(buffer)).unwrap()
    }

    fn at(&self, comm: &Comm, index: usize) -> u64 {
        self.0.at(4 * index).address(comm.rank())
    }

    fn write(&self, comm: &mut Comm, index: usize, values: &[f32]) {
        comm.group.write(comm.rank(), self.0.at(4 * index), values).unwrap();
        comm.share(&()).unwrap();
    }

    fn read(&self, comm: &mut Comm, index: usize, count: usize) -> Vec<f32> {
        comm.finish().and_then(|()| comm.share(&())).unwrap();
        comm.group.read(comm.rank(), self.0.at(4 * index), count).unwrap()
    }
}

fn stream(comm: &Comm) -> *mut c_void {
    comm.group.first().device.stream().map_or(std::ptr::null_mut(), Stream::raw)
}

fn input_of(rank: usize, i: usize) -> f32 {
    ((i * 31 + rank * 1009) % 4093) as f32
}

/// Each rank draws its own offsets, and whether it calls in place.
fn every_collective(mut comm: Comm, counts: &[usize]) {
    let (rank, ranks) = (comm.rank(), comm.ranks());
    let room = ranks * counts.iter().max().unwrap() + 16;
    let (memory, mut own) = (Floats::new(&mut comm, 2 * room), Rng::with_seed(rank as u64));
    for (&collective, &count, premultiplied) in
        iproduct!(Collective::VARIANTS, counts, [false, true])
    {
        let (root, weight) =
            (count % ranks, |rank| if premultiplied { rank as f32 + 2.0 } else { 1.0 });
        let mut call = Call::new(collective, DataType::Float, count).root(root);
        let scalar_at = 2 * room - 1;
        match (premultiplied, rank % 2) {
            (false, _) => {}
            _ if !collective.reduces() => continue,
            (true, 0) => {
                call = call.premultiplied(Scalar::Immediate(weight(rank).to_bits().into()))
            }
            (true, _) => call = call.premultiplied(Scalar::Device(memory.at(&comm, scalar_at))),
        }
        let start = own.choice([0, 0, 1, 2, 4]).unwrap();
        let (input, output) = match collective.in_place_parts(rank).unwrap_or_default() {
            _ if own.bool() => (start, room + own.choice([0, 0, 3]).unwrap()),
            (read, written) => (start + read * count, start + written * count),
        };
        let mut expected = vec![-1.0; 2 * room];
        let given = &mut expected[input..][..collective.input_parts(ranks) * count];
        given.iter_mut().enumerate().for_each(|(i, value)| *value = input_of(rank, i));
        expected[scalar_at] = weight(rank);
        memory.write(&mut comm, 0, &expected);

        let uses = collective.uses(call.root, rank);
        let [from, to] =
            [0, 1].map(|i| if uses[i] { memory.at(&comm, [input, output][i]) } else { 0 });
        // SAFETY: there is room for both buffers.
        let choice = unsafe { comm.enqueue(call, from, to, stream(&comm)) }.unwrap();
        for (part, i) in iproduct!(0..collective.output_parts(ranks), 0..count) {
            if let Some((senders, theirs)) = collective.expected(ranks, call.root, rank, part) {
                let sum =
                    senders.map(|sender| weight(sender) * input_of(sender, theirs * count + i));
                expected[output + part * count + i] = sum.sum();
            }
        }
        let wrong =
            memory.read(&mut comm, 0, 2 * room).iter().zip(&expected).position(|(a, b)| a != b);
        assert_eq!(
            wrong, None,
            "rank {rank} of {ranks}: {call:?} by {choice:?}, {input} to {output}"
        );
    }
}

#[test]
fn ranks_may_differ_in_offsets_places_and_scalars() {
    for count in [1, 3] {
        ranks(On::Host, count, |comm| every_collective(comm, &[0, 1, 36, 50]));
    }
}

/// The same by each kernel that ordinary buffers can take.
fn every_method(on: On, counts: &[usize]) {
    let ways = [
        (Algorithm::OneShot, Method::Staged),
        (Algorithm::TwoShot, Method::Staged),
        (Algorithm::Ring, Method::Packets),
        (Algorithm::Chain, Method::Queues),
    ];
    for (algorithm, method) in ways {
        ranks(on, 3, |mut comm| {
            for (&collective, root) in iproduct!(Collective::VARIANTS, 0..3) {
                if algorithm.suits(collective) && (root == 0 || collective.has_root()) {
                    let spec = Spec::new(collective, DataType::Float).root(root);
                    comm.follow(spec.algorithm(algorithm).method(method)).unwrap();
                }
            }
            every_collective(comm, counts);
        });
    }
}

#[test]
fn so_they_may_by_every_method() {
    every_method(On::Host, &[36, 301]);
}

/// All ranks draw the same messages, and queue their own ends of them as one group.
fn random_groups(mut comm: Comm, most_floats: usize) {
    let (rank, ranks, mut all) = (comm.rank(), comm.ranks(), Rng::with_seed(5));
    let room = 150 * (most_floats / 16) + 6 * most_floats;
    let [from, to] = [(); 2].map(|()| Floats::new(&mut comm, room));
    from.write(&mut comm, 0, &(0..room).map(|i| input_of(rank, i)).collect_vec());
    // The last outgrows one launch.
    for (messages, longest) in
        [(1, most_floats), (6, most_floats), (6, 40), (150 * ranks, most_floats / 16 / ranks)]
    {
        let (mut sends, mut receives, mut expected) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..messages {
            let [sender, receiver, start] = [ranks, ranks, 9].map(|end| all.usize(..end));
            let count = all.usize(..=longest);
            if sender == rank {
                sends.push(Message {
                    peer: receiver,
                    address: from.at(&comm, start),
                    bytes: 4 * count,
                });
            }
            if receiver == rank {
                receives.push(Message {
                    peer: sender,
                    address: to.at(&comm, expected.len()),
                    bytes: 4 * count,
                });
                expected.extend((start..start + count).map(|i| input_of(sender, i)));
            }
        }
        // SAFETY: there is room for every message.
        unsafe { comm.send_recv(&sends, &receives, stream(&comm)) }.unwrap();
        assert!(
            to.read(&mut comm, 0, expected.len()) == expected,
            "rank {rank}, {messages} messages"
        );
    }
}

#[test]
fn groups_of_messages_arrive_in_order() {
    for count in [1, 2, 3] {
        ranks(On::Host, count, |comm| random_groups(comm, if count == 2 { 400_000 } else { 2000 }));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_ranks_run_on_buffers_of_their_own() {
    for count in [1, 2, 5, 8] {
        ranks(On::Gpus, count, |comm| every_collective(comm, &[1, 36, 4099, 100_000]));
        ranks(On::Gpus, count, |comm| random_groups(comm, 1 << 20));
    }
    every_method(On::Gpus, &[36, 10_001]);
}

/// Makes one all-reduce of `count` floats at `offset` of a registered buffer, and says how it ended.
fn failure(comm: &mut Comm, data: &Buffer, offset: usize, count: usize) -> String {
    let call = Call::new(Collective::AllReduce, DataType::Float, count);
    // SAFETY: the buffer outlives the wait.
    let queued = unsafe { comm.enqueue_registered(call, [data.at(offset); 2], stream(comm)) };
    queued.and_then(|_| comm.finish()).unwrap_err().to_string()
}

fn failures_are_named(on: On) {
    const COUNT: usize = 1 << 18;
    let errors = ranks(on, 2, |mut comm| {
        let (data, offset) = (comm.alloc(8 * COUNT).unwrap(), 16 * comm.rank());
        failure(&mut comm, &data, offset, COUNT)
    });
    assert!(errors.iter().all(|why| why.contains("made different calls")), "{errors:?}");

    let errors = ranks(on, 2, |mut comm| {
        let (data, rank) = (comm.alloc(64).unwrap(), comm.rank());
        let message =
            [Message { peer: 1 - rank, address: data.at(0).address(rank), bytes: 32 << rank }];
        let (sends, receives) = message.split_at(1 - rank);
        // SAFETY: the buffer outlives the wait.
        unsafe { comm.send_recv(sends, receives, stream(&comm)) }.and_then(|()| comm.finish())
    });
    assert!(matches!(&errors[..], [Ok(()), Err(Error::Invalid(_))]), "{errors:?}");

    let errors = ranks(on, 2, |mut comm| {
        let data = comm.alloc(64).unwrap();
        (comm.rank() == 0).then(|| failure(&mut comm, &data, 0, 16))
    });
    assert_eq!(errors[0].as_deref(), Some("rank 0 waited for rank 1, which has left the job"));

    // Rank 0 waits for rank 1, which waits for rank 0 on the host.
    let errors = ranks(on, 2, |mut comm| {
        let (data, monitor) = (comm.alloc(64).unwrap(), comm.monitor());
        if comm.rank() == 1 {
            return comm.share(&()).unwrap_err().to_string();
        }
        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_millis(50));
            monitor.abort();
        });
        let error = failure(&mut comm, &data, 0, 16);
        assert!(matches!(comm.monitor().async_error(), Err(Error::Aborted)));
        error
    });
    assert_eq!(errors[0], "the communicator was aborted");
    assert!(
        errors[1].starts_with("rank 0 has failed") && errors[1].contains("aborted"),
        "{errors:?}"
    );
}

#[test]
fn a_failure_is_an_error_that_names_it() {
    failures_are_named(On::Host);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_a_failure_is_an_error_that_names_it() {
    failures_are_named(On::Gpus);
}

#[test]
fn a_split_orders_by_key_and_then_by_rank() {
    let places = ranks(On::Host, 5, |mut comm| {
        let rank = comm.rank();
        let mut half =
            comm.split((rank != 3).then_some(rank as u32 % 2), -i32::from(rank == 4)).unwrap()?;
        let data = Floats::new(&mut half, 1);
        data.write(&mut half, 0, &[rank as f32]);
        let (call, at) = (Call::new(Collective::AllReduce, DataType::Float, 1), data.at(&half, 0));
        // SAFETY: the buffer outlives the call.
        unsafe { half.enqueue(call.operator(Operator::Avg), at, at, stream(&half)) }.unwrap();
        Some((half.rank(), half.ranks(), data.read(&mut half, 0, 1)[0]))
    });
    assert_eq!(
        places,
        [Some((1, 3, 2.0)), Some((0, 1, 1.0)), Some((2, 3, 2.0)), None, Some((0, 3, 2.0))]
    );
}

#[test]
fn a_call_that_makes_no_sense_is_refused() {
    let refusal = |call: Call, buffers| call.check([1, 2], buffers).unwrap_err().to_string();
    let gather = Call::new(Collective::AllGather, DataType::Float, 4);
    assert!(refusal(gather, [0, 64]).contains("input of all-gather is null"));
    assert!(refusal(gather, [64, 64]).contains("overlap"));
    assert_eq!(gather.check([1, 2], [80, 64]).unwrap(), ([80, 64], true));
    assert!(
        refusal(Call::new(Collective::Reduce, DataType::Half, 1).root(2), [8, 8])
            .contains("no rank 2")
    );
    assert!(
        refusal(Call::new(Collective::Reduce, DataType::Half, usize::MAX), [8, 8])
            .contains("1 TiB")
    );
}

#[test]
fn ranks_meet_in_a_private_folder_and_leave_nothing() {
    use std::os::unix::fs::PermissionsExt;
    let (id, timeout) = (UniqueId::random(), Duration::from_millis(50));
    let meet = || Bootstrap::on_node(id, [0, 3], None, timeout).unwrap_err().to_string();
    let folder = id.folder().unwrap();
    assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
    assert!(meet().contains("not a folder of this user's alone"));
    std::fs::remove_dir(&folder).unwrap();
    assert_eq!(meet(), "rank 0 waited 50ms for rank 1, rank 2");
    assert!(!folder.exists());
}
