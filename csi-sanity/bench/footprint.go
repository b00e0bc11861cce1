package main

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"
)

func nodeFootprint() {
	const count, idleMinutes = 100, 4
	c := startCluster("footprint", thin)
	node := c.node
	var last volume
	inParallel(count, 10, func(index int) {
		call := c.claim(index)
		made := c.controller.create(call)
		claim := call.Parameters["csi.storage.k8s.io/pvc/name"]
		postVolume(call.Name, made.VolumeId, c.name, claim, strings.TrimPrefix(call.Name, "pvc-"))
		await("the volume kept and staged", func() bool { return node.tryStage(made) == nil })
		node.publish(made)
		if index == count-1 {
			last = made
		}
	})
	report("Node with 100 mounted volumes", mebibytes(node.process.Pid, "VmRSS"), "MiB resident", target{atMost: 24})
	shell := must(strconv.Atoi(run("pgrep", "--oldest", "--exact", "--parent", fmt.Sprint(node.process.Pid), "lvm")))
	report("Its oldest lvm shell, until that has been idle", mebibytes(shell, "VmRSS"), "MiB resident", target{})
	node.unpublish(last)
	node.comparePublishAndStats("ext4, among 100 mounted volumes", last, target{})

	runs := node.home + "/runs"
	check(os.WriteFile(runs, nil, 0o600))
	check(os.WriteFile(node.home+"/bin/lvm", fmt.Appendf(nil, "#!/bin/sh\necho >>%s\nexec /usr/sbin/lvm \"$@\"\n", runs), 0o700))
	before := writesByNodes()
	if before == 0 {
		panic("the audit log does not show the node's writes")
	}
	time.Sleep(idleMinutes * time.Minute)
	report("Idle node", float64(must(os.Stat(runs)).Size())/idleMinutes, "lvm commands a minute", target{atMost: 1})
	report("Idle node", float64(writesByNodes()-before), "API writes in 4 minutes", target{atMost: 0.5})
}

func writesByNodes() int {
	write := regexp.MustCompile(`"verb":"(create|update|patch|delete)","user":\{"username":"[^"]*:cistern-node"`)
	return len(write.FindAllIndex(must(os.ReadFile(*lab+"/audit.log")), -1))
}

func controllerFootprint() {
	const nodes, count = 100, 10_000
	for index := range nodes {
		name := fmt.Sprint("seeded-", index)
		postNode(name)
		post(ownAPI+"nodepools", `{"apiVersion": "cistern.dev/v1alpha1", "kind": "NodePools", "metadata": {"name": %[1]q},
			"spec": {"formatVersion": 1, "topology": {%[2]q: %[1]q},
			"pools": [{"name": "main", "default": true, "available": 1099511627776, "unit": 4194304}]}}`, name, nodeKey)
	}
	inParallel(count, 16, func(index int) {
		node, claim, record := fmt.Sprint("seeded-", index%nodes), fmt.Sprint("data-", index), fmt.Sprintf("%032x", index)
		name, id := fmt.Sprintf("pvc-%036x", index), fmt.Sprintf("local1-%s-%016x", record, index)
		uid := postClaim(claim, name)
		postVolume(name, id, node, claim, uid)
		post(ownAPI+"logicalvolumes", `{"apiVersion": "cistern.dev/v1alpha1", "kind": "LogicalVolume",
			"metadata": {"name": %[1]q, "finalizers": ["cistern.dev/storage"],
			"labels": {"cistern.dev/node": %[4]q, "cistern.dev/volume-id": %[2]q, "cistern.dev/claim-uid": %[6]q}},
			"spec": {"formatVersion": 1, "volumeId": %[2]q, "volumeName": %[3]q, "node": %[4]q, "state": "Kept",
			"claim": {"namespace": "default", "name": %[5]q, "uid": %[6]q}, "size": {"required": 33554432},
			"terms": {"storageClass": "bench", "accessModes": ["ReadWriteOnce"]}, "storage": {"local": {"content": "ext4"}}},
			"status": {"phase": "Ready", "allocation": {"pool": "main", "poolIdentity": %[1]q, "size": 33554432}}}`,
			record, id, name, node, claim, uid)
	})

	shares := scratch() + "/shares"
	check(os.WriteFile(shares, []byte("{image: cistern, consumers: true}"), 0o600))
	var d *driver
	took := timed(func() {
		d = start("controller", "--namespace", "cistern-system", "--share-config", shares, "--metrics-address", "127.0.0.1:9808")
		await("a node's capacity", func() bool { return d.capacityOn("seeded-99") > 0 })
	})
	report("Controller with 10,000 volumes on 100 nodes", took/1000, "s until it serves", target{atMost: 10})
	// The search for orphans reads everything once more, and is when it needs the most.
	await("the first search for orphans", func() bool {
		time.Sleep(time.Second)
		return strings.Contains(run("curl", "-fsS", "--noproxy", "*", "http://127.0.0.1:9808/metrics"), `problem="NoOwner"`)
	})
	time.Sleep(10 * time.Second)
	report("Controller with 10,000 volumes on 100 nodes", mebibytes(d.process.Pid, "VmHWM"), "MiB resident at its peak", target{atMost: 100})
}
