package main

import (
	"fmt"
	"time"
)

// deleteLargeVolumes uses a disk of which only LVM's own part stores anything, so that zeroing it fills no real one.
func deleteLargeVolumes() {
	sh(`truncate -s 65M $1/head; head=$(losetup --find --show $1/head)
		printf '0 133120 linear %s 0\n133120 %s zero\n' $head $((8 << 30)) | dmsetup create large_disk
		vgcreate --metadatasize 64m large /dev/mapper/large_disk`, scratch())
	later(func() { sh("udevadm settle; vgremove --yes large; udevadm settle; dmsetup remove large_disk") })
	const large pool = "large"
	for _, gib := range []int{16, 1024} {
		compare(fmt.Sprintf("Delete a thick volume of %d GiB", gib), "ms", 7, target{atMost: 1.2}, func(int) (took float64) {
			// The wipe ends with its driver, and so stays out of the baseline's time.
			scoped(func() {
				later(func() { sh("udevadm settle; lvremove --yes large") })
				d := start("standalone", "--config", configFile("{name: main, type: lvm, volumeGroup: large}"))
				made := d.create(request("data", gib<<10))
				sh("lvchange --addtag cistern1/used=true large/$1; udevadm settle", made.VolumeId)
				took = timed(func() { d.delete(made) })
			})
			return took
		}, func(int) float64 {
			device := large.lvcreate("hand", gib<<10)
			run("udevadm", "settle")
			return timed(func() { run("lvremove", "--yes", device) })
		})
	}
}

func unmountAndDelete() {
	d := standalone(thin)
	// A deletion is followed by a look at the pool, which is kept out of both sides' time.
	rest := func() { time.Sleep(time.Second); run("udevadm", "settle") }
	compare("Unmount and delete, thin", "ms", createRounds, target{atMost: 1}, func(round int) float64 {
		made := d.mount(d.create(numbered(round)))
		rest()
		defer rest()
		return timed(func() { d.unmount(made); d.delete(made) })
	}, func(round int) float64 {
		device := thin.lvcreate(fmt.Sprint("hand", round), volumeMiB)
		staging, target := directory("%s/staging", d.home), directory("%s/target", d.home)
		sh("mkfs.ext4 -q $1; mount $1 $2; mount --bind $2 $3", device, staging, target)
		rest()
		return timed(func() { run("umount", target); run("umount", staging); run("lvremove", "--yes", device) })
	})
}
