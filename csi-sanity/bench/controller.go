package main

import (
	"fmt"
	"os"
	"strings"
	"time"
)

const seededNodes = 1000

// controllerAtScale provisions among 100 claims, and then among many. The other claims' nodes are only objects.
func controllerAtScale() {
	const few = 100
	c, made := startNode("real", file), 0
	shares := scratch() + "/shares"
	check(os.WriteFile(shares, []byte("{image: cistern, consumers: true}"), 0o600))
	provisioning := func(count int) (took float64) {
		scoped(func() {
			name := fmt.Sprintf("Controller with %d volumes", count)
			report(name, timed(func() { c.startController("--share-config", shares, "--metrics-address", "127.0.0.1:9808") })/1000, "s until it serves", target{})
			// The search for orphans reads everything once more, and is when it needs the most.
			await("the first search for orphans", func() bool {
				time.Sleep(time.Second)
				return strings.Contains(run("curl", "-fsS", "--noproxy", "*", "http://127.0.0.1:9808/metrics"), `problem="NoOwner"`)
			})
			time.Sleep(10 * time.Second)
			took = median(101, func(int) float64 {
				made++
				call := c.claim(made)
				return timed(func() { c.keep(call) })
			})
			report(name, mebibytes(c.controller.process.Pid, "VmHWM"), "MiB resident at its peak", target{atMost: 500})
		})
		return took
	}
	seedVolumes(0, few, 1)
	amongFew := provisioning(few)
	seedNodes(seededNodes)
	seedVolumes(few, *seededClaims, seededNodes)
	reportRatio(fmt.Sprintf("Provision among %d claims, against 100", *seededClaims), provisioning(*seededClaims), amongFew, target{atMost: 1.5})
}

func seedNodes(nodes int) {
	inParallel(nodes, 16, func(index int) {
		name := fmt.Sprint("seeded-", index)
		postNode(name)
		post(ownAPI+"nodepools", `{"apiVersion": "cistern.dev/v1alpha1", "kind": "NodePools", "metadata": {"name": %[1]q},
			"spec": {"formatVersion": 1, "topology": {%[2]q: %[1]q},
			"pools": [{"name": "main", "default": true, "available": 1099511627776, "unit": 4194304}]}}`, name, nodeKey)
	})
}

// seedVolumes writes the claims, PersistentVolumes and records that have the numbers from first up to count.
func seedVolumes(first, count, nodes int) {
	inParallel(count-first, 32, func(index int) {
		index += first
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

}
