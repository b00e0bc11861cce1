package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
)

// freshPlace returns a prefix that nothing has used, in the lab's bucket.
func freshPlace() string { return fmt.Sprintf("s3:http://%s/backups/%d", *s3, rand.Int64()) }

func withTarget(poolEntry string) *driver {
	secret := scratch()
	sh(`cd $1; echo me >accessKey; echo hunter2 >secretKey; echo sesame >password
		echo "{pools: [$2], backupTargets: [{name: offsite, repository: '$3', secretDir: $1}]}" >config`, secret, poolEntry, freshPlace())
	return start("standalone", "--config", secret+"/config")
}

func blockRequest(name string, mib int) *csi.CreateVolumeRequest {
	call := asSmallBlock(request(name, mib))
	call.CapacityRange.RequiredBytes = int64(mib) << 20
	return call
}

// fill writes noise, which neither program can compress or share.
func fill(device string, mib int) {
	target, noise, piece := must(os.OpenFile(device, os.O_WRONLY, 0)), rand.NewChaCha8([32]byte{byte(rand.Int())}), make([]byte, 1<<20)
	for range mib {
		must(noise.Read(piece))
		must(target.Write(piece))
	}
	check(target.Sync())
	check(target.Close())
}

func (d *driver) backUp(v volume, name string) string {
	call := &csi.CreateSnapshotRequest{Name: name, SourceVolumeId: v.VolumeId, Parameters: map[string]string{"backupTarget": "offsite"}}
	for ; ; time.Sleep(50 * time.Millisecond) {
		if backup := must(d.CreateSnapshot(always, call)).Snapshot; backup.ReadyToUse {
			return backup.SnapshotId
		}
	}
}

func (d *driver) restore(backup string, mib int) volume {
	call := blockRequest("restored", mib)
	source := &csi.VolumeContentSource_Snapshot{Snapshot: &csi.VolumeContentSource_SnapshotSource{SnapshotId: backup}}
	call.VolumeContentSource = &csi.VolumeContentSource{Type: source}
	return d.create(call)
}

// reflinkPool is a file pool whose snapshots cost as little as a thin pool's.
func reflinkPool(mib int) (home, entry string) {
	home = scratch()
	sh(`cd $1; truncate -s $2M disk; mkfs.xfs -q disk; mkdir xfs; mount $(losetup --find --show --direct-io=on disk) xfs`, home, fmt.Sprint(3*mib+512))
	return home + "/xfs", fmt.Sprintf("{name: main, type: file, path: %s/xfs/pool}", home)
}

func imageOf(home string, v volume) string { return filepath.Join(home, "pool", v.VolumeId+".img") }

// backUpBesideRestic gives both the same image, which neither finds in the page cache.
func backUpBesideRestic() {
	const mib, rounds = 1024, 5
	home, entry := reflinkPool(mib)
	d := withTarget(entry)
	var volumes [rounds]volume
	var backups, places [rounds]string
	restic := func(round int, args string) {
		sh(`export AWS_ACCESS_KEY_ID=me AWS_SECRET_ACCESS_KEY=hunter2 RESTIC_PASSWORD=sesame RESTIC_CACHE_DIR=$2/cache; restic -r $1 `+args, places[round], home)
	}
	fmt.Println(run("restic", "version"))
	for round := range rounds {
		places[round] = freshPlace()
		restic(round, "init")
	}
	// Each round has a volume, and so a repository, of its own.
	source := home + "/source"
	check(os.WriteFile(source, nil, 0o600))
	fill(source, mib)
	compare("Full backup of 1 GiB, beside restic", "ms", rounds, target{atMost: 1}, func(round int) float64 {
		volumes[round] = d.create(blockRequest(fmt.Sprint("v", round), mib))
		defer d.delete(volumes[round])
		sh(`cp --reflink=always $1 $2; sync`, source, imageOf(home, volumes[round]))
		d.unmount(d.mount(volumes[round]))
		return timed(func() { backups[round] = d.backUp(volumes[round], fmt.Sprint("b", round)) })
	}, func(round int) float64 {
		sh(`sync; dd if=$1 iflag=nocache count=0`, source)
		return timed(func() { restic(round, "backup $2/source") })
	})
	compare("Restore of 1 GiB, beside restic", "ms", rounds, target{atMost: 1}, func(round int) float64 {
		var restored volume
		defer func() { run("cmp", source, imageOf(home, restored)); d.delete(restored); run("sync") }()
		return timed(func() { restored = d.restore(backups[round], mib) })
	}, func(round int) float64 {
		defer sh(`cmp $1/source $1/out/$1/source; rm -r $1/out; sync`, home)
		return timed(func() { restic(round, "restore latest --target $2/out; sync -f $2") })
	})
}

func backupMemory() {
	for _, mib := range []int{1024, 10240} {
		scoped(func() {
			home, entry := reflinkPool(mib)
			d := withTarget(entry)
			v := d.mount(d.create(blockRequest("data", mib)))
			fill(d.target(v), mib)
			d.unmount(v)
			backup := d.backUp(v, "full")
			d.backUp(v, "again")
			run("cmp", imageOf(home, v), imageOf(home, d.restore(backup, mib)))
			report(fmt.Sprintf("Peak memory for backups and a restore of %d GiB", mib>>10), mebibytes(d.process.Pid, "VmHWM"), "MiB", target{atMost: 256})
		})
	}
}

// backUpChanges changes 1% of a thin volume, in pieces of 64 KiB at random places.
func backUpChanges() {
	const mib, piece = 2048, 64 << 10
	d := withTarget(thin.fresh())
	v := d.mount(d.create(blockRequest("data", mib)))
	fill(d.target(v), mib)
	full := timed(func() { d.backUp(v, "full") })
	increment := median(3, func(round int) float64 {
		device, noise, bytes := must(os.OpenFile(d.target(v), os.O_WRONLY, 0)), rand.NewChaCha8([32]byte{byte(round), 1}), make([]byte, piece)
		const pieces = mib << 20 / piece
		for _, place := range rand.Perm(pieces)[:pieces/100] {
			must(noise.Read(bytes))
			must(device.WriteAt(bytes, int64(place)*piece))
		}
		check(device.Sync())
		check(device.Close())
		return timed(func() { d.backUp(v, fmt.Sprint("increment", round)) })
	})
	reportRatio("Backup of a thin volume after 1% has changed", increment, full, target{atMost: 0.1})
	d.unmount(v)
}
