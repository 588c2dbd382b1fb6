//! Which values of the `NCCL_*` and `CUDA_*` variables may be recorded.
//!
//! Anybody can name a variable so, and keep a token in it. A value is therefore kept only if both
//! its name and its shape are known to be harmless.

use crate::pattern;

/// What stands in for any other value.
pub const WITHHELD: &str = "(withheld)";

/// Those whose values are words from NVIDIA's manuals, or name a node's own devices.
const SETTINGS: &str = "NCCL_ALGO NCCL_PROTO NCCL_DEBUG NCCL_DEBUG_SUBSYS NCCL_NET NCCL_IB_HCA \
    NCCL_SOCKET_IFNAME NCCL_SOCKET_FAMILY NCCL_OOB_NET_IFNAME NCCL_IB_ADDR_FAMILY NCCL_P2P_LEVEL \
    NCCL_NET_GDR_LEVEL NCCL_LAUNCH_MODE NCCL_CTA_POLICY NCCL_SYM_KERNEL NCCL_THREAD_THRESHOLDS \
    NCCL_VERSION CUDA_VERSION CUDA_DRIVER_VERSION CUDA_VISIBLE_DEVICES CUDA_DEVICE_ORDER \
    CUDA_MODULE_LOADING CUDA_MODULE_DATA_LOADING";
/// Those that name a file or a host: no secret, but not for strangers.
const PLACES: &str = "NCCL_COMM_ID NCCL_HOSTID NCCL_RAS_ADDR NCCL_TOPO_FILE NCCL_GRAPH_FILE \
    NCCL_CONF_FILE NCCL_DEBUG_FILE NCCL_TOPO_DUMP_FILE NCCL_GRAPH_DUMP_FILE NCCL_NET_PLUGIN \
    NCCL_TUNER_PLUGIN NCCL_PROFILER_PLUGIN NCCL_TUNER_CONFIG_FILE CUDA_HOME CUDA_PATH \
    CUDA_CACHE_PATH CUDA_MPS_PIPE_DIRECTORY";

fn lists(names: &str, name: &str) -> bool {
    names.split_whitespace().any(|listed| listed == name)
}

/// The value as a result file has it.
pub fn recorded<'a>(name: &str, value: &'a str) -> &'a str {
    // No `@`, `?` or `://`, which a URL needs in order to hold a password.
    let is_place = pattern!(r"^[\w/.%:\[\]-]*$").is_match(value) && !value.contains("://");
    if lists(PLACES, name) && is_place { value } else { shared(name, value) }
}

/// The value as a redacted one has it.
pub(super) fn shared<'a>(name: &str, value: &'a str) -> &'a str {
    let is_quantity = pattern!(r"(SIZE|BYTES|THRESHOLD|TIMEOUT|NTHREADS|_CNT|_MSEC)$");
    let harmless = if lists(SETTINGS, name) {
        pattern!(r"^[\w ,;:^=.+-]*$").is_match(value)
    } else if is_quantity.is_match(name) {
        pattern!(r"^-?\d{0,12}$").is_match(value)
    } else {
        // A switch or a count, as most of NCCL's two hundred settings are.
        pattern!(r"^-?\d{0,3}$").is_match(value)
    };
    if harmless { value } else { WITHHELD }
}
