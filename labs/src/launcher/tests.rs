use super::*;

fn detect(variables: &str) -> Result<Option<Launch>> {
    let pairs = || variables.split_whitespace().filter_map(|pair| pair.split_once('='));
    Launch::from_variables(&|name| pairs().find(|pair| pair.0 == name).map(|pair| pair.1.into()))
}

/// The launcher, the place and the host that `variables` come to.
fn found(variables: &str) -> Option<String> {
    let Launch { launcher, rank, size, local_rank, host, .. } = detect(variables).unwrap()?;
    Some(format!("{launcher} {rank}/{size} {local_rank} {}", host.as_deref().unwrap_or("-")))
}

const TORCHRUN: &str = "RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 MASTER_ADDR=head MASTER_PORT=29500";
const OPEN_MPI: &str = "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=0";
const SRUN: &str = "SLURM_PROCID=9 SLURM_STEP_NUM_TASKS=16 SLURM_LOCALID=1 SLURM_JOB_ID=7";

#[test]
fn takes_the_innermost_complete_family() {
    let srun = format!("{SRUN} SLURM_STEP_NODELIST=gpu[03-04] SLURM_STEP_TASKS_PER_NODE=8(x2)");
    for (variables, expected) in [
        (format!("{TORCHRUN} LOCAL_WORLD_SIZE=4 {OPEN_MPI} {srun}"), Some("torchrun 5/8 1 head")),
        (format!("{TORCHRUN} LOCAL_WORLD_SIZE=8"), Some("torchrun 5/8 1 127.0.0.1")),
        (format!("RANK=0 WORLD_SIZE=2 {OPEN_MPI} {srun}"), Some("Open MPI 2/4 0 -")),
        (format!("{OPEN_MPI} OMPI_COMM_WORLD_LOCAL_SIZE=4"), Some("Open MPI 2/4 0 127.0.0.1")),
        (
            "PMI_RANK=1 PMI_SIZE=2 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2".into(),
            Some("PMI 1/2 1 127.0.0.1"),
        ),
        // As under `srun --mpi=pmi2`.
        (format!("PMI_RANK=9 PMI_SIZE=16 {srun}"), Some("Slurm 9/16 1 gpu03")),
        (format!("{SRUN} SLURM_STEP_NODELIST=gpu07"), Some("Slurm 9/16 1 127.0.0.1")),
        // A batch script, and a job of one process.
        ("SLURM_PROCID=0 SLURM_NTASKS=16 SLURM_LOCALID=0 SLURM_NODELIST=gpu[03-04]".into(), None),
        (format!("RANK=0 WORLD_SIZE=1 LOCAL_RANK=0 {srun}"), None),
        (String::new(), None),
    ] {
        assert_eq!(found(&variables).as_deref(), expected, "{variables}");
    }
}

#[test]
fn names_a_variable_that_makes_no_sense() {
    let error = |variables| detect(variables).unwrap_err().to_string();
    assert_eq!(error("RANK=x WORLD_SIZE=2 LOCAL_RANK=0"), "RANK is `x`, not a number");
    assert_eq!(
        error("RANK=2 WORLD_SIZE=2 LOCAL_RANK=0"),
        "RANK is 2, which is not below WORLD_SIZE, 2"
    );
}

#[test]
fn finds_the_first_host_of_a_compressed_list() {
    for (list, first) in [
        ("gpu7", "gpu7"),
        ("a,b[1-2]", "a"),
        ("gpu[003-005,009],cpu1", "gpu003"),
        ("gpu-a[9,11-12]", "gpu-a9"),
        ("rack[1-2]-n[01-04].ib,x[5-6]", "rack1-n01.ib"),
        ("[fd00::1]", "[fd00::1]"),
    ] {
        assert_eq!(address::first_host(list), first);
    }
}

#[test]
fn completes_an_address_and_keeps_off_torchruns_port() {
    let launch = detect(TORCHRUN).unwrap().unwrap();
    let address = |launch: &Launch, given| Address::of(launch, given).map(|it| it.to_string());
    let usual = address(&launch, None).unwrap();
    let port = usual.strip_prefix("head:").unwrap();
    assert_eq!(address(&launch, Some("other:1234")).unwrap(), "other:1234");
    assert_eq!(address(&launch, Some("[::1]:1234")).unwrap(), "[::1]:1234");
    assert_eq!(address(&launch, Some("fd00::1")).unwrap(), format!("[fd00::1]:{port}"));
    for bad in ["head:", "head:0", "head:70000", ":1234"] {
        assert!(address(&launch, Some(bad)).unwrap_err().to_string().contains(bad));
    }
    for taken in 1..=u16::MAX {
        let launch = Launch { key: taken.to_string(), ..launch.clone() };
        assert_ne!(address(&launch, None).unwrap(), format!("head:{taken}"));
    }
    let nowhere = address(&detect(OPEN_MPI).unwrap().unwrap(), None).unwrap_err();
    assert!(nowhere.to_string().contains("--address"));
}
