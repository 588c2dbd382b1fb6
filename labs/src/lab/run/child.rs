//! Running a program as if we were not between it and whoever started us.

use std::io::{self, ErrorKind};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;

use anyhow::{Result, anyhow};
use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

/// Runs it to its end, passing on the signals that are sent to us. Gives its status as a shell would.
pub fn run(command: &mut Command) -> Result<i32> {
    // SAFETY: zeros are a valid set, and each call fills only what it is given. Between fork and
    // exec there is one call, which is safe there.
    unsafe {
        let (mut awaited, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        for signal in [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2] {
            libc::sigaddset(&mut awaited, signal);
        }
        // Where it is ignored, a child's end would go unnoticed.
        libc::signal(SIGCHLD, libc::SIG_DFL);
        libc::pthread_sigmask(libc::SIG_BLOCK, &awaited, &mut before);
        command.pre_exec(move || {
            match libc::sigprocmask(libc::SIG_SETMASK, &before, std::ptr::null_mut()) {
                0 => Ok(()),
                _ => Err(io::Error::last_os_error()),
            }
        });
        let mut child = command.spawn().map_err(|why| {
            let program = command.get_program().to_string_lossy();
            match why.kind() {
                ErrorKind::NotFound => anyhow!("there is no program called {program}"),
                _ => anyhow!("cannot start {program}: {why}"),
            }
        })?;
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status
                    .code()
                    .or(status.signal().map(|signal| 128 + signal))
                    .unwrap_or(1));
            }
            let mut details: libc::siginfo_t = std::mem::zeroed();
            let signal = libc::sigwaitinfo(&awaited, &mut details);
            // A terminal signals its whole group, so the program has that one already.
            let from_keyboard = details.si_code == libc::SI_KERNEL && signal != SIGHUP;
            if signal > 0 && signal != SIGCHLD && !from_keyboard {
                libc::kill(child.id() as i32, signal);
            }
        }
    }
}
