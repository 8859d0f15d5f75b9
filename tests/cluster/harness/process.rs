//! Child processes that cannot outlive the tests.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

/// Runs the program, prints its id, and kills it when the pipe from the tests closes, as it does
/// however they end. Exits with the program's status.
const GUARD: &str = r#"exec 3<&0; "$@" >&2 & program=$!; echo $program
(read -r _ <&3; kill -9 $program) & guard=$!
wait $program; status=$?; kill $guard; exit $status"#;

/// For `Testbed::wait_until_seen` and `wait_for_runs`. Benchmarks go without.
const TRACES: &str =
    "warn,toposched=info,toposched::k8s::informer=trace,toposched::controllers=trace";

pub struct Process {
    shell: Child,
    id: String,
    log: PathBuf,
}

impl Process {
    /// The environment is bare, so that no kubeconfig or proxy of the developer's is picked up.
    pub fn spawn(
        directory: &Path,
        program: impl AsRef<Path>,
        args: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> Self {
        let program = program.as_ref();
        let log = directory.join(program.file_name().unwrap()).with_extension("log");
        // A restart appends, so that it cannot erase a panic.
        let file = File::options().create(true).append(true).open(&log).unwrap();
        let mut shell = Command::new("/bin/sh")
            .args(["-c", GUARD, "sh"])
            .arg(program)
            .args(args)
            .env_clear()
            .env("HOME", directory)
            // Where Volcano puts a socket.
            .env("DEBUG_SOCKET_DIR", directory)
            .envs(cfg!(debug_assertions).then_some(("TOPOSCHED_LOG", TRACES)))
            // Kubernetes' programs would spend much of the tests' time collecting garbage.
            .envs(
                [("GOGC", "500"), ("GOMEMLIMIT", "900MiB")]
                    .into_iter()
                    .filter(|_| cfg!(debug_assertions)),
            )
            .current_dir(directory)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(file)
            .spawn()
            .unwrap();
        let mut id = String::new();
        BufReader::new(shell.stdout.take().unwrap()).read_line(&mut id).unwrap();
        Self { shell, id: id.trim().into(), log }
    }

    /// Idle control planes sit in a static, which is never dropped, so a shell does the tidying.
    pub fn remove_at_exit(directory: &Path) -> Self {
        let shell = Command::new("/bin/sh")
            .args(["-c", r#"read -r _; sleep 1; rm -rf "$0""#])
            .arg(directory)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        Self { id: shell.id().to_string(), shell, log: PathBuf::new() }
    }

    pub fn log(&self) -> String {
        self.log_with_traces()
            .split_inclusive('\n')
            .filter(|line| !line.contains(" TRACE "))
            .collect()
    }

    pub fn log_with_traces(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into()
    }

    /// In bytes. `VmRSS` is the resident memory, and `VmHWM` its peak.
    #[cfg(target_os = "linux")]
    pub fn memory(&self, field: &str) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id)).unwrap();
        let amount = status
            .lines()
            .find_map(|line| line.strip_prefix(field)?.strip_prefix(':')?.strip_suffix("kB"));
        amount.unwrap().trim().parse::<usize>().unwrap() * 1024
    }

    pub fn signal(&self, signal: &str) {
        assert!(
            Command::new("/bin/sh")
                .args(["-c", r#"kill -"$0" "$1""#, signal, &self.id])
                .status()
                .unwrap()
                .success()
        );
    }

    /// Waits for the program to end by itself.
    pub async fn exit_code(&mut self) -> i32 {
        let start = std::time::Instant::now();
        while self.shell.try_wait().unwrap().is_none() {
            assert!(start.elapsed() < super::PATIENCE, "gave up waiting for an exit");
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
        self.shell.wait().unwrap().code().unwrap()
    }

    /// As `kill -9`.
    pub fn kill(&mut self) {
        // Waiting closes the pipe first.
        self.shell.wait().unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            println!(
                "--- the end of {}\n{}",
                self.log.display(),
                lines[lines.len().saturating_sub(25)..].join("\n")
            );
        }
    }
}

/// Never the same one twice, and none that another test process may take.
pub fn free_port() -> u16 {
    const BLOCK: u16 = 200;
    // Listening on a block's first port keeps the block for this process.
    static BLOCKS: Mutex<Vec<(TcpListener, Range<u16>)>> = Mutex::new(Vec::new());
    let listen = |port: u16| TcpListener::bind(("127.0.0.1", port)).ok();
    let mut blocks = BLOCKS.lock().unwrap();
    loop {
        let mut unused = blocks.iter_mut().flat_map(|(_, ports)| ports);
        if let Some(port) = unused.find(|&port| listen(port).is_some()) {
            return port;
        }
        // Below the range from which outgoing connections take theirs.
        let mut starts = (10_000..30_000).step_by(BLOCK.into());
        let block = starts.find_map(|start| Some((listen(start)?, start + 1..start + BLOCK)));
        blocks.push(block.expect("a free block of ports"));
    }
}
