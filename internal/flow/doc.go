// Package flow gives a job definition its meaning. It compiles a definition
// into a plan, completes each task just before it starts, collects results from
// logs, and writes a job's state in the form that Nosana's clients read.
//
// It does no I/O of its own. What it cannot honour it refuses by name.
package flow
