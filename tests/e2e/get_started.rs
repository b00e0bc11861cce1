//! Runs the commands of docs/get-started.md, and compares their output with what the page shows.
//! `tests/e2e/run get_started` starts the cluster that the page begins with.

use std::{fs, process::Command};

use crate::support::{NODE_1, cistern, lab, wait_for};

/// The lab reaches no GitHub, and has the external snapshotter's programs itself.
const PRELUDE: &str = r#"set -euo pipefail
export PATH=$HOME/.local/bin:$PATH KUBECTL_REMOTE_COMMAND_WEBSOCKETS=false
kubectl() {
  case $* in
    *external-snapshotter/client/config/crd*) ;;
    *external-snapshotter/deploy/kubernetes/snapshot-controller*) HOME=$OWN_HOME "$REPO/tests/lab/ctl" start-snapshot-controller ;;
    *) command kubectl "$@" ;;
  esac
}
"#;

/// The page's code blocks in this language.
fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

fn words(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
#[ignore = "needs the lab: make get-started"]
fn the_first_page_leads_from_blank_disks_to_a_restored_database() {
    assert_eq!(NODE_1.run("pvs --noheadings"), "", "this scenario needs blank disks");
    // A virtual disk that has only just appeared is not taken, and the page's nodes have been up for a while.
    wait_for(300, "the disks to settle", || NODE_1.run("cut -d. -f1 /proc/uptime").parse::<u32>().unwrap() > 130);
    let (page, home) = (fs::read_to_string(lab::repo_path("docs/get-started.md")).unwrap(), lab::setting("LAB"));
    let (script, log) = (format!("{home}/get-started.sh"), format!("{home}/logs/get-started.log"));
    let timed = |block: &&str| format!("{block}echo \"# after $SECONDS s\" >&2\n");
    fs::write(&script, PRELUDE.to_owned() + &blocks(&page, "sh").iter().map(timed).collect::<String>()).unwrap();
    let mut shell = Command::new("bash");
    shell.args(["-o", "pipefail", "-c", r#"timeout 30m bash "$0" </dev/null | tee "$1""#, &script, &log]);
    // The page installs into a home directory, and the lab needs the real one for Go's modules.
    shell.env("OWN_HOME", lab::setting("HOME"));
    assert!(shell.current_dir(format!("{home}/release")).env("HOME", &home).status().unwrap().success());

    let (output, shown) = (words(&fs::read_to_string(log).unwrap()), blocks(&page, "text"));
    assert!(shown.len() >= 2, "the page shows what to expect");
    for line in shown.iter().flat_map(|block| block.lines()) {
        // Three dots stand for what differs between machines.
        assert!(line.split("...").all(|part| output.contains(&words(part))), "the output lacks {line:?}");
    }
    assert_eq!(NODE_1.run("pvs --noheadings -o pv_name,vg_name | xargs"), "/dev/vdb cistern /dev/vdc cistern");
    cistern::assert_healthy(NODE_1, "on_host=true udev=true");
    assert!(cistern::volume_records().is_empty(), "the page's last step leaves no volume");
}
