package main

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"syscall"
)

// partsOfACreate measures, one at a time, the steps that a create takes and its baseline does not.
func partsOfACreate() {
	share, d := export(), standalone(thick)
	reportMedian("An empty RPC", "ms", timing(func(int) { d.emptyCall() }))
	reportMedian("A durable write of a record or a mark", "ms", timing(func(int) { writeDurably(d.home, "note") }))

	device := thick.lvcreate("hand", volumeMiB)
	reportMedian("Zeroing both ends of a thick LV", "ms", settled(timing(func(int) { zeroEnds(device) })))

	point := d.mountOnBothSides(share)
	reportMedian("CreateVolume, NFS", "NFS requests", nfsRequests(func(round int) { d.create(onExport(numbered(round), share)) }))
	reportMedian("A mkdir on the export", "NFS requests", nfsRequests(func(round int) { check(os.Mkdir(fmt.Sprint(point, "/hand", round), 0o755)) }))
	reportMedian("A durable write on the export", "ms", timing(func(round int) { writeDurably(point, fmt.Sprint("note", round)) }))
}

func reportMedian(name, unit string, sample sampler) {
	report(name, median(51, sample), unit, target{})
}

func writeDurably(home, name string) {
	draft := must(os.Create(home + "/draft"))
	must(draft.Write(make([]byte, 512)))
	syncAndClose(draft)
	check(os.Rename(draft.Name(), home+"/"+name))
	syncAndClose(must(os.Open(home)))
}

func zeroEnds(path string) {
	const keepSize, zeroRange, edge = 0x01, 0x10, 4 << 20
	device := must(os.OpenFile(path, os.O_WRONLY, 0))
	for _, start := range []int64{0, volumeMiB<<20 - edge} {
		check(syscall.Fallocate(int(device.Fd()), keepSize|zeroRange, start, edge))
	}
	syncAndClose(device)
}

func syncAndClose(file *os.File) {
	check(file.Sync())
	check(file.Close())
}

// nfsRequests counts what the guest's own server receives.
func nfsRequests(work func(round int)) sampler {
	served := func() float64 {
		counters := must(os.ReadFile("/proc/net/rpc/nfsd"))
		return must(strconv.ParseFloat(string(regexp.MustCompile(`(?m)^rpc (\d+)`).FindSubmatch(counters)[1]), 64))
	}
	return func(round int) float64 {
		before := served()
		work(round)
		return served() - before
	}
}
