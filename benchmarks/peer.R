# Times one peer. The only argument is a JSON object that describes the job; the output is JSON too.
job <- jsonlite::fromJSON(commandArgs(trailingOnly = TRUE))
suppressPackageStartupMessages(library(job$package, character.only = TRUE))
data <- read.csv(job$data)
data$id <- factor(data$id)
data$row <- factor(seq_len(nrow(data)))

fit <- switch(job$package,
  flexmix = function(data) {
    model <- if (job$effects == "") FLXMRglm(family = job$family) else FLXMRlmm(random = reformulate(job$effects))
    if (length(job$joint)) model <- c(model, lapply(job$joint, function(own) FLXMRglm(as.formula(own), family = job$family)))
    flexmix(as.formula(job$formula), data = data, k = job$classes, model = model,
            control = list(minprior = 0, tolerance = 1e-8, iter.max = 1000))
  },
  stats = function(data) {
    formula <- as.formula(job$formula)
    result <- if (job$family == "gaussian") lm(formula, data) else glm(formula, job$family, data)
    vcov(result)
    result
  },
  glmmTMB = function(data) {
    glmmTMB(as.formula(job$formula), data = data, family = get(job$family), ziformula = as.formula(job$zero),
            dispformula = as.formula(job$dispersion))
  }
)

set.seed(1)
# R loads and compiles a package's functions on their first call.
if (job$warm) invisible(suppressWarnings(try(fit(droplevels(data[as.integer(data$id) <= 40, ])), TRUE)))

seconds <- loglik <- numeric()
repeat {
  # A random start may fail, and its time counts. A mixed model that fails stops the run.
  took <- system.time(
    result <- if (job$package == "flexmix") tryCatch(fit(data), error = function(e) NULL) else fit(data),
    gcFirst = FALSE
  )
  seconds <- c(seconds, took[["elapsed"]])
  loglik <- c(loglik, if (is.null(result)) NA else as.numeric(logLik(result)))
  if (sum(seconds) >= job$seconds || length(seconds) >= job$fits) break
}
cat(jsonlite::toJSON(list(seconds = seconds, loglik = loglik), digits = NA, na = "null"), "\n")
