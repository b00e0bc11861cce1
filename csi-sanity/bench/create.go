package main

import (
	"fmt"
	"os"
)

const (
	createRounds = 15
	// The number of a volume that is made before the clock starts.
	warmUp = -1
)

// settled keeps what udev still has to do for one side out of the other's time.
func settled(sample sampler) sampler {
	return func(round int) float64 {
		run("udevadm", "settle")
		return sample(round)
	}
}

func byHand(p pool) sampler {
	return settled(timing(func(round int) { p.lvcreate(fmt.Sprint("hand", round), volumeMiB) }))
}

func createOnLVM() {
	for _, p := range []pool{thin, thick} {
		scoped(func() {
			d := standalone(p)
			d.create(numbered(warmUp))
			compare(fmt.Sprintf("CreateVolume, %s, standalone", p), "ms", createRounds, target{atMost: 0.9},
				settled(timing(func(round int) { d.create(numbered(round)) })), byHand(p))
		})
		scoped(func() {
			c := startCluster("create-"+string(p), p)
			c.controller.create(c.claim(warmUp))
			compare(fmt.Sprintf("CreateVolume, %s, through the API server", p), "ms", createRounds, target{atMost: 1.1},
				settled(func(round int) float64 {
					call := c.claim(round)
					return timed(func() { c.controller.create(call) })
				}), byHand(p))
		})
	}
	config := configFile(thin.fresh())
	compare("CreateVolume, thin, the first of a process", "ms", 5, target{}, func(round int) (took float64) {
		scoped(func() {
			d := start("standalone", "--config", config)
			sh("sleep 1; udevadm settle")
			took = timed(func() { d.create(numbered(round)) })
		})
		return took
	}, byHand(thin))
}

func firstUse() {
	for _, p := range []pool{thin, thick} {
		scoped(func() {
			d := standalone(p)
			d.mount(d.create(numbered(warmUp)))
			compare(fmt.Sprintf("Create, stage and publish ext4, %s", p), "ms", createRounds, target{atMost: 1},
				settled(timing(func(round int) { d.mount(d.create(numbered(round))) })),
				settled(timing(func(round int) {
					device := p.lvcreate(fmt.Sprint("hand", round), volumeMiB)
					staging := directory("%s/staging%d", d.home, round)
					run("mkfs.ext4", "-q", device)
					run("mount", device, staging)
					run("mount", "--bind", staging, directory("%s/target%d", d.home, round))
				})))
		})
	}
}

// createInLargeGroup describes the other LVs to LVM in one go, with tags as long as Cistern's.
func createInLargeGroup() {
	config := thick.fresh()
	sh(`disk=$(pvs --noheadings -o pv_name -S vg_name=thick); vgremove thick; pvremove $disk
		vgcreate --physicalextentsize 1M --metadatasize 64m thick $disk
		vgcfgbackup --file $1/empty thick
		{
			sed '/^}/,$d' $1/empty
			awk 'BEGIN {
				print "logical_volumes {"
				for (n = 0; n < 2000; n++) {
					printf "other-%052d { id = \"%06d-0000-0000-0000-0000-0000-000000\" status = [\"READ\", \"WRITE\", \"VISIBLE\"]\n", n, n
					printf "flags = [] tags = [\"a%0110d\", \"b%0110d\", \"c%0110d\"] segment_count = 1\n", n, n, n
					printf "segment1 { start_extent = 0 extent_count = 1 type = \"striped\" stripe_count = 1 stripes = [\"pv0\", %d] } }\n", n
				}
				print "} }"
			}'
		} >$1/full
		vgcfgrestore --yes --file $1/full thick`, scratch())
	d := start("standalone", "--config", configFile(config))
	d.create(numbered(warmUp))
	compare("Create in a group of 2,000 LVs, thick", "ms", 9, target{atMost: 1},
		settled(timing(func(round int) { d.create(numbered(round)) })), byHand(thick))
}

// mountOnBothSides has the driver mount the export, and returns where it is mounted for the work by hand.
func (d *driver) mountOnBothSides(share string) string {
	point := directory("%s/export", d.home)
	run("mount", "-o", "vers=4.2", "127.0.0.1:"+share, point)
	d.create(onExport(numbered(warmUp), share))
	return point
}

func createOnNFS() {
	share, d := export(), standalone(file)
	point := d.mountOnBothSides(share)
	compare("CreateVolume, NFS, standalone", "ms", 101, target{atMost: 4},
		timing(func(round int) { d.create(onExport(numbered(round), share)) }),
		timing(func(round int) {
			d.emptyCall()
			check(os.Mkdir(fmt.Sprint(point, "/hand", round), 0o755))
		}))
}

func createInFullPool() {
	// Each new volume is deleted again, so that the pool keeps its count.
	beside := func(count int) sampler {
		d := standalone(file)
		inParallel(count, 8, func(index int) {
			d.create(asSmallBlock(numbered(1000 + index)))
		})
		return func(round int) float64 {
			var made volume
			took := timed(func() { made = d.create(numbered(round)) })
			d.delete(made)
			return took
		}
	}
	compare("Create among 2,000 files, against 20", "ms", 101, target{atMost: 1.5}, beside(2000), beside(20))
}
