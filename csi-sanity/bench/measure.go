package main

import (
	"fmt"
	"slices"
	"time"
)

// A sampler does its work once, and returns what that took. Rounds are numbered from zero.
type sampler func(round int) float64

// timed is in milliseconds.
func timed(work func()) float64 {
	start := time.Now()
	work()
	return float64(time.Since(start)) / float64(time.Millisecond)
}

func timing(work func(round int)) sampler {
	return func(round int) float64 { return timed(func() { work(round) }) }
}

// A target is a bound on a figure. The zero value is none.
type target struct{ atMost, atLeast float64 }

func (t target) verdict(figure float64) string {
	word := map[bool]string{true: "met", false: "MISSED"}
	switch {
	case t.atMost > 0:
		return fmt.Sprintf("at most %g: %s", t.atMost, word[figure <= t.atMost])
	case t.atLeast > 0:
		return fmt.Sprintf("at least %g: %s", t.atLeast, word[figure >= t.atLeast])
	}
	return "no target"
}

// compare takes the two in turns, and swaps their order each round, so that neither gains from a drift.
// It prints the median of the rounds' ratios, and their quartiles.
func compare(name, unit string, rounds int, goal target, ours, baseline sampler) {
	var own, base, ratios []float64
	for round := range rounds {
		if round%2 == 0 {
			own = append(own, ours(round))
			base = append(base, baseline(round))
		} else {
			base = append(base, baseline(round))
			own = append(own, ours(round))
		}
		ratios = append(ratios, own[round]/base[round])
	}
	ratio := quantile(ratios, 0.5)
	fmt.Printf("%-52s %5.2fx (%.2f to %.2f)  %8.1f / %8.1f %-4s  %3d rounds  %s\n", name, ratio,
		quantile(ratios, 0.25), quantile(ratios, 0.75), quantile(own, 0.5), quantile(base, 0.5), unit, rounds, goal.verdict(ratio))
}

func report(name string, figure float64, unit string, goal target) {
	fmt.Printf("%-52s %7.2f %-49s %s\n", name, figure, unit, goal.verdict(figure))
}

// reportRatio is for two medians in milliseconds that could not be taken in turns.
func reportRatio(name string, ours, baseline float64, goal target) {
	report(name, ours/baseline, fmt.Sprintf("times: %.1f / %.1f ms", ours, baseline), goal)
}

func median(rounds int, sample sampler) float64 {
	var figures []float64
	for round := range rounds {
		figures = append(figures, sample(round))
	}
	return quantile(figures, 0.5)
}

func quantile(values []float64, share float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	place := share * float64(len(sorted)-1)
	below := int(place)
	above := min(below+1, len(sorted)-1)
	return sorted[below] + (place-float64(below))*(sorted[above]-sorted[below])
}

func await(what string, holds func() bool) {
	for deadline := time.Now().Add(10 * time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			panic("never saw " + what)
		}
	}
}

// inParallel does work for each index below count, width at a time.
func inParallel(count, width int, work func(index int)) {
	turns, outcomes := make(chan struct{}, width), make(chan any, count)
	for index := range count {
		turns <- struct{}{}
		go func() {
			defer func() { <-turns; outcomes <- recover() }()
			work(index)
		}()
	}
	for range count {
		if failure := <-outcomes; failure != nil {
			panic(failure)
		}
	}
}
