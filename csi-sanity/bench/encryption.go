package main

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
)

const passphrase = "only an encrypted volume uses this"

func encrypted(call *csi.CreateVolumeRequest) *csi.CreateVolumeRequest {
	call.Parameters["encrypted"] = "true"
	return call
}

// A crypt is dm-crypt as an administrator would set it up, with the same cost of a guess as Cistern's.
type crypt struct{ device, name, keyFile string }

func cryptByHand(p pool, name string, mib int) crypt {
	c := crypt{p.lvcreate(name, mib+16), name, scratch() + "/key"}
	check(os.WriteFile(c.keyFile, []byte(passphrase), 0o600))
	return c
}

func (c crypt) format() {
	run("cryptsetup", "luksFormat", "--batch-mode", "--pbkdf-memory=32768", "--pbkdf-parallel=1", "--pbkdf-force-iterations=4",
		"--key-file", c.keyFile, c.device)
}

func (c crypt) open() string {
	run("cryptsetup", "open", "--key-file", c.keyFile, c.device, c.name)
	return "/dev/mapper/" + c.name
}

func (c crypt) close(point string) { sh(`umount $1; cryptsetup close $2`, point, c.name) }

func readAndWriteEncrypted() {
	const mib = 512
	d := standalone(thick)
	own, hand, point := d.mount(d.create(encrypted(request("data", mib)))), cryptByHand(thick, "hand", mib), directory("%s/by-hand", d.home)
	hand.format()
	compareIO("encrypted", hand.open(), point, d.target(own))
	hand.close(point)
	d.unmount(own)
}

// stageEncrypted times a volume's first staging, which formats it, and a later one.
func stageEncrypted() {
	const rounds = 15
	d, point := standalone(thick), scratch()
	var volumes []volume
	var crypts []crypt
	for round := range rounds {
		volumes = append(volumes, d.create(encrypted(numbered(round))))
		crypts = append(crypts, cryptByHand(thick, fmt.Sprint("hand", round), volumeMiB))
	}
	ours := settled(func(round int) float64 {
		defer d.unstage(volumes[round])
		return timed(func() { check(d.tryStage(volumes[round])) })
	})
	byHand := func(isNew bool) sampler {
		return settled(func(round int) float64 {
			defer crypts[round].close(point)
			return timed(func() {
				if isNew {
					crypts[round].format()
				}
				device := crypts[round].open()
				if isNew {
					run("mkfs.ext4", "-q", device)
				}
				run("mount", device, point)
			})
		})
	}
	compare("First stage of an encrypted ext4, thick", "ms", rounds, target{atMost: 1.2}, ours, byHand(true))
	compare("Later stage of an encrypted ext4, thick", "ms", rounds, target{atMost: 1.2}, ours, byHand(false))
}

// stageManyEncrypted samples the memory of the agent and of all the programs that it runs.
func stageManyEncrypted() {
	const count = 50
	d, volumes := standalone(thick), make([]volume, count)
	for index := range volumes {
		volumes[index] = d.create(encrypted(numbered(index)))
	}
	for _, which := range []string{"first", "later"} {
		done, peak := make(chan struct{}), make(chan float64)
		go func() {
			for most := 0.0; ; {
				select {
				case <-done:
					peak <- most
					return
				case <-time.After(50 * time.Millisecond):
					most = max(most, treeMebibytes(d.process.Pid))
				}
			}
		}()
		inParallel(count, count, func(index int) { check(d.tryStage(volumes[index])) })
		close(done)
		report(fmt.Sprintf("Memory for %d %s encrypted stages at once", count, which), <-peak, "MiB", target{atMost: 512})
		inParallel(count, 4, func(index int) { d.unstage(volumes[index]) })
	}
}

var residentLine = regexp.MustCompile(`VmRSS:\s+(\d+)`)

// treeMebibytes adds up the resident memory of a process and its descendants. Any of them may end meanwhile.
func treeMebibytes(pid int) float64 {
	total := 0.0
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if found := residentLine.FindSubmatch(status); found != nil {
		total = must(strconv.ParseFloat(string(found[1]), 64)) / 1024
	}
	threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	for _, thread := range threads {
		children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%s/children", pid, thread.Name()))
		for _, child := range strings.Fields(string(children)) {
			total += treeMebibytes(must(strconv.Atoi(child)))
		}
	}
	return total
}
