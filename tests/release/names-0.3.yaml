# The names that release 0.3 documents, beyond those of the releases before it.
# A class's path under `fields` is not promised, nor is Predictor's: change it here when the class moves.
python:
  dcbm.adapt: [model, dataset, name, other_subjects, promote]
  dcbm.add_concept: [model, name, values, ordered, gap, worklist]
  dcbm.audit: [model, column, top, output, worklist, test_rows, dry_run]
  dcbm.check_promises: [model]
  dcbm.check_shift: [model, images]
  dcbm.concept_importance: [other_subjects]
  dcbm.delete_concept: [model, name]
  dcbm.evaluate: [folds_by, other_subjects]
  dcbm.import_dataset: [classes, inputs, test_only, without_reviews]
  dcbm.list_answers: [model, output]
  dcbm.list_concepts: [model]
  dcbm.predict_files: [inputs, image_column, image_folder, ignore, sheet, encoding, decimal, marks]
  dcbm.review_queue: [inputs, image_column, image_folder, ignore, sheet, encoding, decimal, sample, backbone]
  dcbm.run: [format, plan, write_plan, images, features, image_column, label_column, split_column, subject_column,
    concepts, classes, inputs, metadata, ignore, categorical, class_concepts, label_map, split_files, val_share,
    test_share, test_only, split_seed, blank, unknown, encoding, sheet, marks, mask_column, phrases, phrase_model,
    skip_bad_rows, without_reviews, backbone, keep_concepts, plain, promote, mlflow, tensorboard, config, trials,
    time_budget, metric, seed, seeds, folds, sizes, latency_budget_ms, retry_failed, metrics]
  dcbm.set_thresholds: [prevalence]
  dcbm.similar_cases: [model, image, label, concept, count]
  dcbm.start_service: [allow_unauthenticated, user_header, min_replicas, max_replicas, cpus, gpus, threads,
    target_requests, upscale_delay_s, downscale_delay_s, max_batch_size, max_queued_images, max_body_mb]
  dcbm.write_report: [folds_by]
  dcbm.models.predictor.Predictor.predict: [inputs]
  dcbm.models.predictor.Predictor.predict_many: [inputs]
  dcbm.models.predictor.Predictor.intervene: [inputs]
  dcbm.Client.predict: [sample, inputs]
  dcbm.Client.predict_many: [inputs]
  dcbm.Client.intervene: [inputs]
  dcbm.Client.save_review: [inputs]
  dcbm.Client.similar_cases: [image, reviewer, label, concept, count, model]
  dcbm.Client.models: [untrained]
commands:
  run: [--classes, --inputs, --test-only, --without-reviews, --plain, --mlflow, --tensorboard, --seeds, --folds,
    --size, --latency-budget-ms, --retry-failed, --metrics, --epochs, --method, --finetune, --refit,
    --threshold-concepts]
  import: [--classes, --inputs, --test-only, --without-reviews]
  threshold: [--prevalence]
  evaluate: [--folds-by, --other-subjects]
  report: [--folds-by]
  importance: [--other-subjects]
  predict: [--input, --image-column, --image-folder, --ignore, --sheet, --encoding, --decimal, --mark]
  intervene: [--input, --mark]
  rectify: [--input, --mark]
  shift: []
  check: []
  adapt: [--name, --other-subjects, --promote]
  queue: [--input, --image-column, --image-folder, --ignore, --sheet, --encoding, --decimal, --sample, --backbone]
  feedback answers: [--output]
  audit: [--column, --top, --output, --worklist, --test-rows, --dry-run]
  concept add: [--values, --ordered, --gap, --worklist]
  concept list: []
  concept delete: []
  similar: [--label, --concept, --count]
routes:
  /v1/models/{name}/worklists/{worklist}/items: [get]
  /v1/models/{name}/concepts: [post]
  /v1/models/{name}/worklists/{worklist}/questions: [get]
  /v1/models/{name}/worklists/{worklist}/questions/{image}/picture: [get]
  /v1/models/{name}/worklists/{worklist}/questions/{image}: [put, delete]
  /v1/models/{name}/worklists/{worklist}/gain: [get]
  /v1/models/{name}/similar: [post]
  /v1/models/{name}/similar/{image}: [get]
fields:
  dcbm.method.core.config.TrainConfig: [reading, prevalence]
  dcbm.answers.Prediction: [confirmation, hangs_on, why_this_grade, cautions, inputs]
  dcbm.evaluation.scores.Evaluation: [kappa, mean_error, confirmed_share, unchecked_explanations, corrected_kappa,
    or_more, readers, following_class, inputs, sites]
