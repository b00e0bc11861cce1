package main

import (
	"encoding/json"
	"fmt"
)

// readAndWrite compares a volume with ext4 on a device that is made with the tools' defaults.
func readAndWrite(p pool) {
	const mib = 512
	d := standalone(p)
	own, byHand := d.target(d.mount(d.create(request("data", mib)))), directory("%s/by-hand", d.home)
	var device string
	if p == file {
		// Without direct I/O, the loop device would read and write the host's memory, and not its disk.
		device = sh(`truncate -s $2M $1/disk; losetup --find --show --direct-io=on $1/disk`, d.home, fmt.Sprint(mib))
	} else {
		device = p.lvcreate("hand", mib)
	}
	compareIO(string(p), device, byHand, own)
}

// compareIO mounts a new ext4 on device at byHand, and compares the filesystem at own with it.
func compareIO(kind, device, byHand, own string) {
	sh(`mkfs.ext4 -q $1; mount $1 $2
		for point in $2 $3; do dd if=/dev/urandom of=$point/data bs=1M count=64 conv=fsync; done`, device, byHand, own)

	for _, job := range []struct{ pattern, block string }{{"randread", "4k"}, {"randwrite", "4k"}, {"read", "1M"}, {"write", "1M"}} {
		in := func(point string) sampler {
			return func(int) float64 {
				output := run("fio", "--name=bench", "--filename="+point+"/data", "--rw="+job.pattern, "--bs="+job.block, "--direct=1",
					"--fdatasync=32", "--time_based", "--runtime=200ms", "--thread", "--clocksource=clock_gettime", "--output-format=json")
				var result struct {
					Jobs []struct{ Read, Write struct{ IOPS float64 } }
				}
				check(json.Unmarshal([]byte(output), &result))
				return result.Jobs[0].Read.IOPS + result.Jobs[0].Write.IOPS
			}
		}
		compare(fmt.Sprintf("fio %s %s, %s", job.pattern, job.block, kind), "IO/s", 51, target{atLeast: 0.95}, in(own), in(byHand))
	}
}
