package main

import (
	"fmt"
	"os"
)

const volumeMiB = 32

// A pool is a kind of local storage. Its name is also that of its volume group in the lab's guest.
type pool string

const (
	thick pool = "thick"
	thin  pool = "thin"
	file  pool = "file"
)

// fresh empties the pool, and returns its entry for a config.
func (p pool) fresh() string {
	if p == file {
		return fmt.Sprintf("{name: main, type: file, path: %s/pool}", scratch())
	}
	if _, err := os.Stat("/etc/lab-disks-made"); err != nil {
		panic("this case wipes the lab's volume groups, and runs only in its guest")
	}
	// lvremove would take as long as the benchmark.
	sh(`disk=$(pvs --noheadings -o pv_name -S vg_name=$1)
		udevadm settle
		for pass in 1 2 3 4; do
			dmsetup ls | awk -v group="$1-" 'index($1, group) == 1 {print $1}' | xargs -r dmsetup remove --noudevsync || continue
		done
		udevadm settle; rm -rf /dev/$1 /etc/lvm/{archive,backup}/$1*; blkdiscard -f $disk; vgcreate $1 $disk
		[[ $1 == thick ]] || lvcreate --type thin-pool --size 7G --name pool thin`, string(p))
	if p == thin {
		return "{name: main, type: lvm-thin, volumeGroup: thin, thinPool: pool}"
	}
	return "{name: main, type: lvm, volumeGroup: thick}"
}

// lvcreate makes a volume as an administrator would, and returns its device.
func (p pool) lvcreate(name string, mib int) string {
	size := []string{"--size", fmt.Sprint(mib, "M")}
	if p == thin {
		size = []string{"--virtualsize", size[1], "--thinpool", "pool"}
	}
	run("lvcreate", append(size, "--yes", "--name", name, string(p))...)
	return fmt.Sprintf("/dev/%s/%s", p, name)
}

func directory(format string, args ...any) string {
	path := fmt.Sprintf(format, args...)
	check(os.MkdirAll(path, 0o750))
	return path
}
