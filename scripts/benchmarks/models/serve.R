# The protocol of serve.py, for the peers in R.

model_name <- commandArgs(trailingOnly = TRUE)[1]
data <- jsonlite::fromJSON(commandArgs(trailingOnly = TRUE)[2])
options(mc.cores = min(4, parallel::detectCores()))

# `chains` is a matrix shaped (chain, draw).
check_convergence <- function(chains) {
  c(posterior::rhat(t(chains)), posterior::ess_bulk(t(chains)), posterior::ess_tail(t(chains)))
}

# `sample_posterior(draw_count, seed, parameters)` returns an array shaped (chain, draw, parameter).
serve_requests <- function(sample_posterior) {
  input <- file("stdin", "r")
  while (length(line <- readLines(input, n = 1))) {
    request <- jsonlite::fromJSON(line)
    start <- Sys.time()
    draws <- sample_posterior(request$draw_count, request$seed, request$parameters)
    apply(draws, 3, check_convergence)
    seconds <- as.numeric(Sys.time() - start, units = "secs")
    response <- list(seconds = seconds, draws = draws)
    jsonlite::write_json(response, request$response_path, auto_unbox = TRUE, digits = NA)
    cat("\nfinished\n")
    flush(stdout())
  }
}
