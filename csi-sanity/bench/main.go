// Command bench measures Cistern against the same work done by hand, and prints the ratios.
// benches/run starts it, in the lab; docs/performance.md gives the method.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strings"
)

var (
	cistern = flag.String("cistern", "cistern", "the program to measure")
	lab     = flag.String("lab", "/lab", "the directory with the API server's credentials and audit log")
	server  = flag.String("server", "", "the API server's URL")
	s3      = flag.String("s3", "", "the S3 server's address")

	seededClaims = flag.Int("claims", 100_000, "how many claims the case controller seeds")
)

var cases = map[string]func(){
	"create":      createOnLVM,
	"first-use":   firstUse,
	"burst":       burst,
	"nfs-create":  createOnNFS,
	"parts":       partsOfACreate,
	"publish":     publishAndStats,
	"hang":        publishBesideHangs,
	"io-lvm":      func() { readAndWrite(thick) },
	"io-file":     func() { readAndWrite(file) },
	"io-crypt":    readAndWriteEncrypted,
	"encryption":  func() { scoped(stageEncrypted); stageManyEncrypted() },
	"backup":      backUpBesideRestic,
	"backup-size": backupMemory,
	"backup-thin": backUpChanges,
	"full-pool":   createInFullPool,
	"node":        nodeFootprint,
	"controller":  controllerAtScale,
	"delete":      func() { deleteLargeVolumes(); unmountAndDelete() },
	"many-lvs":    createInLargeGroup,
	"many-mounts": publishAmongMany,
	"many-claims": deleteManyClaims,
}

// What the running case has to undo, in reverse order.
var cleanups []func()

func main() {
	flag.Parse()
	log.SetFlags(0)
	for _, name := range flag.Args() {
		if cases[name] == nil {
			log.Fatalf("there is no case %q", name)
		}
	}
	for _, name := range flag.Args() {
		scoped(cases[name])
	}
}

// scoped runs work, and then undoes what that has set up, even after a failure.
func scoped(work func()) {
	outer := cleanups
	cleanups = nil
	defer func() {
		inner := cleanups
		cleanups = outer
		for _, undo := range inner {
			defer undo()
		}
	}()
	work()
}

func later(undo func()) { cleanups = append(cleanups, undo) }

// Any error spoils the figures, and so ends the run.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func run(program string, args ...string) string {
	command := exec.Command(program, args...)
	var problems strings.Builder
	command.Stderr = &problems
	output, err := command.Output()
	if err != nil {
		panic(fmt.Errorf("%s %v: %w: %s", program, args, err, &problems))
	}
	return strings.TrimSpace(string(output))
}

// sh runs a script, which gets args as $1 and on.
func sh(script string, args ...string) string {
	return run("bash", append([]string{"-euo", "pipefail", "-c", script, "bench"}, args...)...)
}

// scratch makes a directory that goes at the end of the case, together with whatever is mounted in it.
func scratch() string {
	directory := must(os.MkdirTemp("/var/tmp", "cistern-bench-"))
	later(func() {
		sh(`awk -v home="$1/" 'index($2, home) == 1 {print $2}' /proc/self/mounts | tac | xargs -r umount -ci
			losetup -nO name,back-file | awk -v home="$1/" 'index($2, home) == 1 {print $1}' | xargs -r losetup -d
			rm -rf --one-file-system "$1"`, directory)
	})
	return directory
}
