package main

import (
	"fmt"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
)

// burst times 100 creates and then their 100 deletes, all at once against one command after another.
func burst() {
	const count, rounds = 100, 3
	var ownDeletes, deletesByHand []float64
	compare("100 creates at once, thin", "ms", rounds, target{atMost: 0.5}, func(int) (took float64) {
		scoped(func() {
			d, made := standalone(thin), make([]volume, count)
			took = timed(func() { inParallel(count, count, func(index int) { made[index] = d.create(numbered(index)) }) })
			run("udevadm", "settle")
			ownDeletes = append(ownDeletes, timed(func() { inParallel(count, count, func(index int) { d.delete(made[index]) }) }))
		})
		return took
	}, func(int) float64 {
		thin.fresh()
		took := timed(func() { inParallel(count, 1, func(index int) { thin.lvcreate(fmt.Sprint("hand", index), volumeMiB) }) })
		run("udevadm", "settle")
		deletesByHand = append(deletesByHand, timed(func() {
			inParallel(count, 1, func(index int) { run("lvremove", "--yes", fmt.Sprint("thin/hand", index)) })
		}))
		return took
	})
	compare("100 deletes at once, thin", "ms", rounds, target{atMost: 0.5},
		func(round int) float64 { return ownDeletes[round] }, func(round int) float64 { return deletesByHand[round] })
}

// deleteManyClaims goes through the API server, with a file pool so that LVM's own cost does not hide Cistern's.
func deleteManyClaims() {
	c, made := startCluster("many", file), 0
	eachOf := func(count int) sampler {
		return func(int) float64 {
			first, volumes := made, make([]volume, count)
			made += count
			inParallel(count, 16, func(index int) { volumes[index] = c.keep(asSmallBlock(c.claim(first + index))) })
			return timed(func() { inParallel(count, count, func(index int) { c.controller.delete(volumes[index]) }) }) / float64(count)
		}
	}
	compare("Each of 1,000 claims deleted at once, against 100", "ms", 3, target{atMost: 1.3}, eachOf(1000), eachOf(100))
}

// keep makes the volume and saves its PersistentVolume, as the provisioner does.
func (c cluster) keep(call *csi.CreateVolumeRequest) volume {
	made := c.controller.create(call)
	claim := call.Parameters["csi.storage.k8s.io/pvc/name"]
	postVolume(call.Name, made.VolumeId, c.name, claim, strings.TrimPrefix(call.Name, "pvc-"))
	return made
}
