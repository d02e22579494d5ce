// Package jobspec reads job definitions: the format of @nosana/types 2.21.0,
// written as JSON or YAML, with Berth's additions under meta.berth.
//
// [Parse] accepts input from anyone. It takes time and memory in proportion to
// the input, reports every problem with its place, and never repeats a
// password, a token or the value of an environment variable in a message.
//
// The package says whether a definition is valid, not whether Berth can run it.
package jobspec
