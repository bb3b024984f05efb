# The models in rstanarm. Each function returns the fit's draws, shaped (draw, chain, parameter).

suppressPackageStartupMessages(library(rstanarm))
source("serve.R")

fit_logistic <- function(...) {
  table <- data.frame(x = data$x, y = data$y)
  as.array(stan_glm(y ~ x, binomial(), table, prior = NULL, prior_intercept = NULL, ...))
}

# With one varying intercept, decov() puts an exponential(1) prior on its standard deviation.
fit_hierarchical <- function(...) {
  table <- data.frame(y = data$y, n = data$n, unit = seq_len(data$J))
  fit <- stan_glmer(
    cbind(y, n - y) ~ (1 | unit), table, binomial(),
    prior_intercept = normal(0, 5), prior_covariance = decov(), ...
  )
  draws <- as.array(fit, pars = c("(Intercept)", "Sigma[unit:(Intercept),(Intercept)]"))
  draws[, , 2] <- sqrt(draws[, , 2])
  draws
}

# The column of ones stays in X: rstanarm's own intercept prior applies after centring.
# From the default starting range the link saturates, and a chain can stay stuck there.
fit_probit <- function(...) {
  table <- data.frame(y = data$y, X = I(data$X))
  fit <- stan_glm(y ~ 0 + X, binomial("probit"), table, prior = cauchy(0, 2.5), init_r = 0.2, ...)
  as.array(fit)
}

fit_model <- get(paste0("fit_", model_name))
serve_requests(function(draw_count, seed, parameters) {
  warmup <- min(draw_count, 1000)
  draws <- fit_model(
    chains = 4, iter = warmup + draw_count, warmup = warmup, seed = seed, refresh = 0
  )
  aperm(draws, c(2, 1, 3))
})
