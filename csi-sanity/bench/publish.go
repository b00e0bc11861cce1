package main

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"github.com/container-storage-interface/spec/lib/go/csi"
)

const publishRounds = 201

// publishing leaves the volume staged, as it finds it.
func (d *driver) publishing(v volume) sampler {
	return func(int) float64 {
		defer d.unpublish(v)
		return timed(func() { d.publish(v) })
	}
}

func (d *driver) stats(v volume) sampler {
	return timing(func(int) {
		must(d.NodeGetVolumeStats(always, &csi.NodeGetVolumeStatsRequest{VolumeId: v.VolumeId, VolumePath: d.target(v)}))
	})
}

// publishAmongMany measures first among 10 mounts and then among 1,000, since taking them away again would take long.
func publishAmongMany() {
	d := standalone(thin)
	subject, other, mounts := d.create(numbered(0)), d.create(numbered(1)), 0
	check(d.tryStage(subject))
	check(d.tryStage(other))
	among := func(count int) (publish, stats float64) {
		for ; mounts < count; mounts++ {
			d.publishAt(other, fmt.Sprint(d.home, "/pod", mounts))
		}
		publish = median(101, d.publishing(subject))
		d.publish(subject)
		defer d.unpublish(subject)
		return publish, median(publishRounds, d.stats(subject))
	}
	fewPublish, fewStats := among(10)
	manyPublish, manyStats := among(1000)
	reportRatio("Publish among 1,000 mounts, against 10", manyPublish, fewPublish, target{atMost: 1.3})
	reportRatio("Volume stats among 1,000 mounts, against 10", manyStats, fewStats, target{atMost: 1.3})
}

func (d *driver) comparePublishAndStats(name string, v volume, goal target) {
	point := d.home + "/by-hand"
	compare("Publish, "+name, "ms", publishRounds, goal, d.publishing(v), func(int) float64 {
		defer func() { check(syscall.Unmount(point, 0)); check(os.Remove(point)) }()
		return timed(func() {
			d.emptyCall()
			check(os.Mkdir(point, 0o750))
			check(syscall.Mount(d.staging(v), point, "", syscall.MS_BIND, ""))
		})
	})
	d.publish(v)
	compare("Volume stats, "+name, "ms", publishRounds, goal, d.stats(v), timing(func(int) {
		d.emptyCall()
		check(syscall.Statfs(d.target(v), &syscall.Statfs_t{}))
	}))
}

func publishAndStats() {
	share, d := export(), standalone(thin)
	local, remote := d.create(numbered(0)), d.create(onExport(numbered(1), share))
	check(d.tryStage(local))
	d.comparePublishAndStats("ext4", local, target{atMost: 3})
	check(d.tryStage(remote))
	d.comparePublishAndStats("NFS", remote, target{atMost: 3})
}

func publishBesideHangs() {
	share, d := export(), standalone(thin)
	subject := d.create(numbered(0))
	check(d.tryStage(subject))
	// A round is the median of several publishes, since each hang takes long to set up.
	typical := func(int) float64 { return median(21, d.publishing(subject)) }
	for program, call := range map[string]func(round int) *csi.CreateVolumeRequest{
		"mkfs.ext4": func(round int) *csi.CreateVolumeRequest { return numbered(round + 1) },
		"mount.nfs": func(round int) *csi.CreateVolumeRequest { return onExport(numbered(round+100), share) },
	} {
		compare("Publish while "+program+" hangs", "ms", 7, target{atMost: 1.5}, func(round int) float64 {
			defer d.hangStaging(d.create(call(round)), program)()
			return typical(round)
		}, typical)
	}
}

// hangStaging returns once the staging of v is stuck in program, with a function that lets it finish.
func (d *driver) hangStaging(v volume, program string) func() {
	gate, wrapper := d.home+"/gate", d.home+"/bin/"+program
	check(syscall.Mkfifo(gate, 0o600))
	script := fmt.Sprintf("#!/bin/sh\nread -r _ <%s\nexec %s \"$@\"\n", gate, must(exec.LookPath(program)))
	check(os.WriteFile(wrapper, []byte(script), 0o700))
	staged := make(chan error)
	go func() { staged <- d.tryStage(v) }()
	// This waits for the wrapper to open the other end.
	opened := must(os.OpenFile(gate, os.O_WRONLY, 0))
	return func() {
		check(opened.Close())
		check(<-staged)
		run("rm", gate, wrapper)
		run("udevadm", "settle")
	}
}
