package main

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"time"
)

func nodeFootprint() {
	const count, idleMinutes = 100, 4
	c := startCluster("footprint", thin)
	node := c.node

	inParallel(count, 10, func(index int) {
		made := c.keep(c.claim(index))
		await("the volume kept and staged", func() bool { return node.tryStage(made) == nil })
		node.publish(made)

	})
	report("Node with 100 mounted volumes", mebibytes(node.process.Pid, "VmRSS"), "MiB resident", target{atMost: 24})
	shell := must(strconv.Atoi(run("pgrep", "--oldest", "--exact", "--parent", fmt.Sprint(node.process.Pid), "lvm")))
	report("Of that, its own and not its files", mebibytes(node.process.Pid, "RssAnon"), "MiB", target{})
	report("Its oldest lvm shell, until that has been idle", mebibytes(shell, "VmRSS"), "MiB resident", target{})
	// The checks that follow the last writes are not idling.
	time.Sleep(150 * time.Second)

	runs := node.home + "/runs"
	check(os.WriteFile(runs, nil, 0o600))
	check(os.WriteFile(node.home+"/bin/lvm", fmt.Appendf(nil, "#!/bin/sh\necho >>%s\nexec /usr/sbin/lvm \"$@\"\n", runs), 0o700))
	before := writesByNodes()
	if before == 0 {
		panic("the audit log does not show the node's writes")
	}
	time.Sleep(idleMinutes * time.Minute)
	report("Idle node", float64(must(os.Stat(runs)).Size()), "lvm commands in 4 minutes", target{atMost: 0.5})
	report("Idle node", mebibytes(node.process.Pid, "VmRSS"), "MiB resident", target{atMost: 24})
	report("Idle node", float64(writesByNodes()-before), "API writes in 4 minutes", target{atMost: 0.5})
}

func writesByNodes() int {
	write := regexp.MustCompile(`"verb":"(create|update|patch|delete)","user":\{"username":"[^"]*:cistern-node"`)
	return len(write.FindAllIndex(must(os.ReadFile(*lab+"/audit.log")), -1))
}
