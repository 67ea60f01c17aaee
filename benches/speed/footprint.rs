//! The daemon's memory and descriptors.

use crate::Bench;

/// The most that an idle daemon may keep resident.
const IDLE_MIB: f64 = 10.0;
/// The most that it may ever take, with a workspace of 300,000 files.
const PEAK_MIB: f64 = 150.0;

impl Bench {
    pub fn peak(&self) {
        self.run("small", "realm down --all");
        self.tree("300,000", 300_000);
        let mut peak = 0.0;
        for step in ["exec -- true", "exec -- sh -c 'rm -r d*'", "undo", "restart", "exec -- true"] {
            let seconds = self.run("300,000", &format!("realm {step}"));
            peak = self.proc_sum(&self.status(), "status", "VmHWM") / 1024.0;
            self.notes
                .borrow_mut()
                .push(format!("300,000 files, `realm {step}`: {seconds:.1} s, and a peak so far of {peak:.0} MiB."));
        }
        let verdict = if peak <= PEAK_MIB { "met" } else { "**missed**" };
        println!("| the daemon's peak with 300,000 files | {peak:.0} MiB | | | | {PEAK_MIB} MiB | {verdict} |");
        self.run("small", "realm down --all");
    }

    pub fn idle(&self) {
        self.run("small", "realm down --all");
        self.run("small", "realm exec -- true");
        let status = self.status();
        let (resident, switches) = (
            || self.proc_sum(&status, "status", "VmRSS") / 1024.0,
            || self.proc_sum(&status, "task/*/status", "ctxt_switches"),
        );
        let pause = |seconds| std::thread::sleep(std::time::Duration::from_secs(seconds));
        pause(1);
        let (one, before) = (resident(), switches());
        pause(5);
        let wake_ups = switches() - before;
        let verdict = if one <= IDLE_MIB && wake_ups == 0.0 { "met" } else { "**missed**" };
        println!(
            "| an idle daemon, which woke {wake_ups} times in 5 s | {one:.1} MiB | | | | {IDLE_MIB} MiB | {verdict} |"
        );
    }

    pub fn growth(&self) {
        self.run("small", "realm down --all");
        self.run("small", "realm exec -- true");
        let status = self.status();
        let resident = || self.proc_sum(&status, "status", "VmRSS") / 1024.0;
        let one = resident();
        for n in 0..10 {
            self.tree(&format!("more{n}"), 20);
            self.run(&format!("more{n}"), "realm exec -- true");
        }
        println!("\nEach further session: {:.2} MiB in the daemon.", (resident() - one) / 10.0);
        let mut call = self.mcp("small");
        for (calls, total) in [(10_000, "10,000"), (90_000, "100,000")] {
            let mean = (0..calls).map(|_| call()).sum::<f64>() / f64::from(calls) * 1e3;
            let counts = format!(
                "sh -c 'ls /proc/{}/fd | wc -l; wc -l < /proc/{1}/mountinfo; wc -w < /proc/{1}/task/{1}/children'",
                status["daemonPid"], status["runnerPid"]
            );
            let counts = self.output(".", &counts).split_whitespace().collect::<Vec<_>>().join(", ");
            println!(
                "After {total} calls of {mean:.2} ms: {:.1} MiB; descriptors, mounts and children: {counts}.",
                resident()
            );
        }
    }
}
