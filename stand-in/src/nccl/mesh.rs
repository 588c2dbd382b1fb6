//! A connection between every two ranks. Nothing here binds or dials any address but 127.0.0.1.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use cudarc::nccl::sys::ncclResult_t::ncclSystemError;

use super::{Status, broken, refuse};
use crate::cuda::lock;

const LOOK_EVERY: Duration = Duration::from_millis(20);

/// The sockets behind the ids that this process has made, by port, until rank 0 takes them.
static ROOTS: Mutex<BTreeMap<u16, TcpListener>> = Mutex::new(BTreeMap::new());

/// Messages that have arrived, by sender and tag.
type Inbox = HashMap<(usize, u64), VecDeque<Vec<u8>>>;

pub struct Mesh {
    rank: usize,
    peers: BTreeMap<usize, Mutex<TcpStream>>,
    inbox: Mutex<Inbox>,
    arrived: Condvar,
}

fn listen(port: u16) -> io::Result<(u16, TcpListener)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    Ok((listener.local_addr()?.port(), listener))
}

/// Where the ranks of a new id meet.
pub fn root_port() -> Status<u16> {
    let Ok(address) = std::env::var("NCCL_COMM_ID") else {
        let (port, listener) = listen(0).or_else(|error| refuse(ncclSystemError, error))?;
        lock(&ROOTS).insert(port, listener);
        return Ok(port);
    };
    match address.rsplit_once(':').map(|(host, port)| (host, port.parse())) {
        Some(("127.0.0.1" | "localhost", Ok(port))) => Ok(port),
        _ => broken(format!("NCCL_COMM_ID is {address}, which is no port on loopback")),
    }
}

fn write(mut stream: &TcpStream, tag: u64, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(&[tag, bytes.len() as u64].map(u64::to_le_bytes).concat())?;
    stream.write_all(bytes)
}

fn read(mut stream: &TcpStream) -> io::Result<(u64, Vec<u8>)> {
    let mut header = [[0; 8]; 2];
    stream.read_exact(header.as_flattened_mut())?;
    let [tag, length] = header.map(u64::from_le_bytes);
    let mut bytes = vec![0; length as usize];
    stream.read_exact(&mut bytes).map(|()| (tag, bytes))
}

/// Each rank dials those before it, having learnt their ports from rank 0.
fn connect(root: u16, rank: usize, ranks: usize) -> io::Result<BTreeMap<usize, TcpStream>> {
    let made = (rank == 0).then(|| lock(&ROOTS).remove(&root)).flatten();
    let (port, listener) =
        made.map_or_else(|| listen(if rank == 0 { root } else { 0 }), |it| Ok((root, it)))?;
    let dial = |to: u16| loop {
        match TcpStream::connect((Ipv4Addr::LOCALHOST, to)) {
            Ok(stream) => break write(&stream, rank as u64, &port.to_le_bytes()).map(|()| stream),
            Err(_) => std::thread::sleep(LOOK_EVERY),
        }
    };
    let (mut peers, mut ports) = (BTreeMap::new(), vec![[0; 2]; ranks]);
    if rank > 0 {
        let first = dial(root)?;
        let (_, ports) = read(&first)?;
        peers.insert(0, first);
        for (peer, &port) in ports.as_chunks().0.iter().enumerate().take(rank).skip(1) {
            peers.insert(peer, dial(u16::from_le_bytes(port))?);
        }
    }
    while peers.len() + 1 < ranks {
        let (stream, _) = listener.accept()?;
        let (peer, port) = read(&stream)?;
        let known =
            ports.get_mut(peer as usize).ok_or(io::Error::other("the ranks' counts differ"))?;
        known.copy_from_slice(&port);
        peers.insert(peer as usize, stream);
    }
    // The port is free again before any rank can go on to its next meeting.
    drop(listener);
    for stream in peers.values() {
        stream.set_nodelay(true)?;
        if rank == 0 {
            write(stream, 0, ports.as_flattened())?;
        }
    }
    Ok(peers)
}

impl Mesh {
    /// Waits, for ever if need be, until all ranks have come.
    pub fn join(root: u16, rank: usize, ranks: usize) -> Status<&'static Self> {
        let readers = connect(root, rank, ranks).or_else(|error| refuse(ncclSystemError, error))?;
        let writers = readers.iter().map(|(&peer, stream)| Ok((peer, stream.try_clone()?.into())));
        let peers =
            writers.collect::<io::Result<_>>().or_else(|error| refuse(ncclSystemError, error))?;
        let mesh: &Self = Box::leak(
            Self { rank, peers, inbox: Mutex::default(), arrived: Condvar::new() }.into(),
        );
        for (peer, stream) in readers {
            std::thread::spawn(move || {
                while let Ok((tag, bytes)) = read(&stream) {
                    mesh.deliver(peer, tag, bytes);
                }
            });
        }
        Ok(mesh)
    }

    fn deliver(&self, from: usize, tag: u64, bytes: Vec<u8>) {
        lock(&self.inbox).entry((from, tag)).or_default().push_back(bytes);
        self.arrived.notify_all();
    }

    /// A peer that has died goes unnoticed, as it does over NVLink.
    pub fn send(&self, to: usize, tag: u64, bytes: &[u8]) {
        match self.peers.get(&to) {
            Some(stream) => _ = write(&lock(stream), tag, bytes),
            None => self.deliver(self.rank, tag, bytes.into()),
        }
    }

    pub fn receive(&self, from: usize, tag: u64, aborted: &AtomicBool) -> Option<Vec<u8>> {
        let mut inbox = lock(&self.inbox);
        while !aborted.load(SeqCst) {
            if let Some(bytes) = inbox.get_mut(&(from, tag)).and_then(VecDeque::pop_front) {
                return Some(bytes);
            }
            (inbox, _) = self
                .arrived
                .wait_timeout(inbox, LOOK_EVERY)
                .unwrap_or_else(PoisonError::into_inner);
        }
        None
    }
}
